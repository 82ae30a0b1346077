"""The front end for PyTorch, which is imported only once a model of PyTorch's is seen.

- `calls` describes each of PyTorch's operators on the cube as a site, and `names` names it.
- `interception` runs a function with those operators handed to us.
- `front_end` uses that to emulate, to compare and to list.
"""
