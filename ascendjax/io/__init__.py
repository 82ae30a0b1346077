"""Reading and writing the files that Ascend developers use."""
