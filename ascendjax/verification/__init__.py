"""Pass rules, the error bound for Conv3D, and the diagnosis of a failure."""
