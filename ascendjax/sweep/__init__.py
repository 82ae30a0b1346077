"""Running many cases: in stacks over devices, and from tables over processes."""
