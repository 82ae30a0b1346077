"""Case tables. `rows` splits a file into rows, and `dialects` turns each into a description."""
