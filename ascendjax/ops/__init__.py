"""One record for each operation. To add one, add a file here that defines an `Operation`.

`record.py` says what a record holds. `calls.py` and `random_rows.py` have the parts that several
records share, and `conv_rows/` those of the convolutions.
"""

import functools
import importlib
import pkgutil

from ascendjax.ops.record import Operation, TableOperation


@functools.cache
def operations() -> dict[str, Operation]:
    """Every record in this package, by name."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return {value.name: value for value in values if isinstance(value, Operation)}


@functools.cache
def table_operations() -> dict[str, TableOperation]:
    """Those that tables can hold, under every name that a table may use."""
    return {
        name: operation
        for operation in operations().values()
        if isinstance(operation, TableOperation)
        for name in (operation.name, *operation.op_names)
    }
