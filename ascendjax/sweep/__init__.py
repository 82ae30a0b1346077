"""Running many cases: stacks over devices, and tables over processes."""
