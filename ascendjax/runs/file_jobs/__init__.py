"""What the `verify` and `conv3d` commands do with single files, one module for each."""
