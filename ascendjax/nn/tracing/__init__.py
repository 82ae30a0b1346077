"""Finding every convolution in a traced JAX function, and running it with others in their place.

- `trace` traces a function, and names its arrays after their places in the model.
- `program` finds the convolutions in the trace. `general` reads each one, and `bias` its bias.
- `interpreter` runs the trace again.
"""
