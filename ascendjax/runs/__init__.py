"""The work behind `validate_batch`, the table functions and the commands that work on files.

- `stacks/` judges many cases of one shape, held in arrays.
- `tables/` writes the goldens of a table of cases, and judges a device's outputs for it.
- `pool/` spreads a table's rows over processes, accelerators and machines.
- `file_jobs/` does what the `verify` and `conv3d` commands ask for single files.
- `network.py` searches tilings for all layers of a network, and saves them.
"""
