"""The fast executor behind `conv3d`."""
