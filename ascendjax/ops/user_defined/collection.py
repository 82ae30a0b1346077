"""The user's functions by name, in a form that can be sent to worker processes."""

import functools
import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle

from ascendjax.core.errors import AscendError, listed
from ascendjax.io.python_file import public_functions
from ascendjax.io.text import read_text
from ascendjax.ops import table_operations
from ascendjax.ops.record import TableOperation
from ascendjax.ops.user_defined.digest import function_digest
from ascendjax.ops.user_defined.record import user_operation

Functions: TypeAlias = Mapping[str, Callable[..., Any]]
OperationsLike: TypeAlias = Functions | str | os.PathLike[str]
"""Functions by name, or the path of a Python file that defines them."""


class UserOperations:
    """These are the operations that the user gave for one run.

    Attributes:
        digests: a digest of each function, under its name in lower case.
    """

    def __init__(self, given: OperationsLike) -> None:
        self._load: Callable[[], Functions]
        if isinstance(given, str | os.PathLike):
            # Workers get this very text, even if the file is edited during the run.
            self._load = functools.partial(public_functions, Path(given), read_text(Path(given)))
        elif isinstance(given, Mapping):
            self._load = functools.partial(dict, dict(given))
        else:
            raise AscendError(
                f'operations={given!r} must be a dict, as in {{"relu": function}}, or a file.'
            )
        self.digests = {name: function_digest(each) for name, each in self._functions.items()}

    def find(self, name: str) -> TableOperation | None:
        """Return the operation of this name, which is in lower case, if there is one."""
        if name not in self.digests:
            return None
        return user_operation(name, self._functions[name], self.digests[name])

    @functools.cached_property
    def _functions(self) -> Functions:
        """The functions by their names in lower case. A worker loads them once it is set up."""
        return _by_lower_case_name(self._load())

    def __getstate__(self) -> dict[str, object]:
        try:
            # Unlike pickle, this also takes lambdas, closures and a notebook's functions.
            load = cloudpickle.dumps(self._load)
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise AscendError(
                f"operations: the functions cannot be sent to workers ({error}); give the path of "
                "their file, or workers=1."
            ) from None
        return {"_load": functools.partial(_unpickle_and_call, load), "digests": self.digests}


def _unpickle_and_call(pickled: bytes) -> Functions:
    return pickle.loads(pickled)()


def _by_lower_case_name(functions: Functions) -> Functions:
    """Check the names and the functions. Tables may spell a name in any letter case."""
    checked = {}
    for name, function in functions.items():
        if not isinstance(name, str) or not callable(function):
            raise AscendError(f"operations: {name!r}: {function!r} must be a name and a function.")
        if name.lower() in table_operations():
            raise AscendError(
                f"operations: {name!r} is built in; rename yours, or if it is only a helper, start "
                "its name with an underscore."
            )
        if name.lower() in checked:
            twins = listed(repr(each) for each in functions if str(each).lower() == name.lower())
            raise AscendError(f"operations: a table cannot tell {twins} apart; rename one.")
        checked[name.lower()] = function
    return checked
