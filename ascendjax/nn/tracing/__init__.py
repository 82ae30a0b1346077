"""Finding every convolution in a traced JAX function, and running it with others in their place."""
