"""Running a Python file that the user named, to get the functions that it defines."""

import contextlib
import hashlib
import symtable
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ascendjax.core.errors import AscendError


def public_functions(path: Path, text: str) -> dict[str, Callable[..., Any]]:
    """Run a file's text as a module, and return its public functions by name.

    Those are the names in its `__all__`. Without one, they are all that it defines or assigns with
    no leading underscore. What it only imports does not count.
    """
    try:
        namespace = _run_as_module(path, text)
    except (Exception, SystemExit) as error:
        raise AscendError(f"{path} raised {exception_text(error, str(path))}") from None

    symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    assigned = [symbol.get_name() for symbol in symbols if symbol.is_assigned()]
    public = [name for name in assigned if not name.startswith("_")]
    functions = {}
    for name in namespace.get("__all__", public):
        value = namespace.get(name)
        if callable(value) and not isinstance(value, type):
            functions[name] = value
    if not functions:
        raise AscendError(f"{path} defines no public function, and so no operation.")
    return functions


def _run_as_module(path: Path, text: str) -> dict[str, Any]:
    # The file's own name could hide a real module. Dataclasses need theirs in `sys.modules`.
    name = "_operations_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    module = types.ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    # Like a script, it may import the files beside it.
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    # Standard output is kept for a command's JSON.
    with contextlib.redirect_stdout(sys.stderr):
        exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    return vars(module)


def exception_text(error: BaseException, filename: str | None) -> str:
    """Put an exception in one line, with the last place in the file `filename` that led to it."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    text = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if frame.filename == filename]
    if not own_frames:
        return text
    return f"{text} ({Path(own_frames[-1].filename).name}, line {own_frames[-1].lineno})"
