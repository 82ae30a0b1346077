"""The profiler's CSV files. `rows` sums them up, and `kernels` finds the layer behind each row."""
