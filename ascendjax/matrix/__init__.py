"""Matmul. `problem` checks the shapes and types and describes the sums, and `api` computes.

The package is not called `matmul`, since that is the name of the public function.
"""
