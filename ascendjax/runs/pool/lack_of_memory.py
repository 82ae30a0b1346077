"""Recognising that a row has run out of memory, and recording that as its error."""

from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.rows import Row


def is_lack_of_memory(error: Exception) -> bool:
    """Tell whether an error says that the host or a device has run out of memory."""
    # XLA has one type for all of its errors, and gives their kind in the text.
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def out_of_memory(row: Row, evidence: str = "its worker was killed, twice") -> CaseRecord:
    """Return the record of a row that needs more memory than there is."""
    first_line = evidence.partition("\n")[0].rstrip(".")
    detail = f" ({first_line})" if first_line else ""
    message = f"the case ran out of memory{detail}; use fewer --workers, or a larger machine."
    return CaseRecord(name=row.name, line=row.line, status="error", message=message)
