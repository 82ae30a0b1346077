"""One record for each operation that a table or `validate_batch` can name.

To add an operation, add a file here that defines an `Operation` or a `TableOperation`. It is found
without being registered. `record.py` says what a record holds, and `select.py` is a short example.

The other shared parts are `calls.py`, for rows that spell out a function's arguments,
`random_rows.py`, for generating rows, and for the cube `reference_spec.py`, `cube_rows.py`,
`conv_rows/` and `matmul_rows/`. `user_defined/` makes records of a user's own functions.
"""

import functools
import importlib
import pkgutil

from ascendjax.ops.record import Operation, TableOperation


@functools.cache
def operations() -> dict[str, Operation]:
    """Return every record that a module of this package defines, by name."""
    found = {}
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        for value in vars(module).values():
            if isinstance(value, Operation):
                found[value.name] = value
    return found


@functools.cache
def table_operations() -> dict[str, TableOperation]:
    """Return the operations that a table can hold, under every name that a table may use."""
    found = {}
    for operation in operations().values():
        if isinstance(operation, TableOperation):
            for name in (operation.name, *operation.table_names):
                found[name] = operation
    return found
