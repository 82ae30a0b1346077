"""The front end for JAX: finding the sites of a traced function, and running it with ours.

- `trace` traces a function, and names its arrays after their places in the model.
- `program` finds the sites in the trace. `site_reader` describes each, and `bias` its bias.
- `operators` says which other equations a framework would run as one.
- `interpreter` runs the trace again, and `front_end` uses that to emulate and to compare.
"""
