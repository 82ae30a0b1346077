"""Which reader a row needs."""

from collections.abc import Callable
from typing import NamedTuple

from ascendjax.io.tables import atk, framework, kernel
from ascendjax.io.tables.description import CaseDescription
from ascendjax.io.tables.rows import Row


class Dialect(NamedTuple):
    operator_column: str
    data_columns: tuple[str, ...]
    """Those that affect a case's data. An output's type and shape show only in its file's name."""
    describe: Callable[[Row], CaseDescription]
    """Raises `Unmodelled` with the reason, or an error that names the line and column."""
    prefix: str = ""
    """What its operators' names leave out."""

    def operation_name(self, row: Row) -> str:
        """Read first, so that a row of an unknown operation is skipped whatever else it holds."""
        if not (name := row.text(self.operator_column).lower()):
            raise row.error(self.operator_column, "the cell is empty")
        return self.prefix + name.removeprefix(self.prefix)


_KERNEL = Dialect("op_name", kernel.DATA_COLUMNS, kernel.describe)
_FRAMEWORK = Dialect("api_name", framework.DATA_COLUMNS, framework.describe)
_ATK = Dialect("aclnn_name", ("aclnn_name", "inputs"), atk.describe, prefix="aclnn")


def dialect_of(row: Row) -> Dialect:
    if row.is_json:
        return _ATK
    return _KERNEL if _KERNEL.operator_column in row.columns else _FRAMEWORK
