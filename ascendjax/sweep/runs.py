"""write_goldens and validate_table: a whole table, with resuming and merging.

What needs JAX is imported late, because a process that only hands out rows can do without it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from ascendjax.core.args import as_int
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.io.reports.folder import write_reports
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.journal import Journal
from ascendjax.io.runs.replay_folder import ReplayFolder
from ascendjax.io.tables.rows import Row, read_table
from ascendjax.sweep.processes import process_share
from ascendjax.sweep.run_result import RunResult
from ascendjax.sweep.workers import run_rows

_GOLDEN_STATUSES = ("written", "kept", "error", "skipped")
_VALIDATION_STATUSES = ("passed", "failed", "error", "skipped")


def write_goldens(
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int = 0,
    workers: int | None = 1,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_index: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> RunResult:
    """Write each case's seeded inputs and its golden, the result that a device should give.

    Cases that are already there are kept, so a run that was killed resumes. A row that is
    malformed or not modelled does not stop the rest.

    Args:
        table: the test kit's kernel CSV.
        out: gets a replay folder for each case.
        seed: a case's data depends only on this and its name.
        workers: processes to use on this machine; None for one per 500 rows, up to 8. With more
            than one, a script needs an `if __name__ == "__main__":` guard.
        distributed: share the rows with processes on other machines, found as under Slurm.
        coordinator: or find them through process 0, which listens at this HOST:PORT.
        processes: with `coordinator`, how many there are.
        process_index: with `coordinator`, which one this is.
        progress: called after each case, with the number done and the number to do.

    Returns:
        Whether the run `.passed`, and a record for each of its `.cases`.
    """
    rows, root = read_table(Path(table)), Path(out)
    work = functools.partial(_write_case, root=root, seed=as_int(seed, "write_goldens: seed", 0))
    ReplayFolder.prepare(root)
    journal = Journal(root, "golden")
    with process_share(distributed, coordinator, processes, process_index) as share:
        records = _reporting(run_rows(work, rows[share], workers), len(rows[share]), progress)
        journal.write(share.start, ((str(record.line), record) for record in records), fresh=True)
        if share.start:
            own = journal.merge([str(row.line) for row in rows[share]])
            return RunResult(tuple(own), _GOLDEN_STATUSES, share.start)
    merged = journal.merge([str(row.line) for row in rows], share.step)
    journal.clear()
    return RunResult(tuple(merged), _GOLDEN_STATUSES)


def _write_case(row: Row, root: Path, seed: int) -> CaseRecord:
    from ascendjax.sweep.golden_case import write_case

    return write_case(row, root, seed)


def validate_table(
    table: str | os.PathLike[str],
    goldens: str | os.PathLike[str],
    outputs: str | os.PathLike[str],
    *,
    report: str | os.PathLike[str] | None = None,
    standard: str | None = None,
    thresholds: Mapping[str, float | str] | None = None,
    saturate: bool = False,
    soc: SocLike = "A2",
    workers: int | None = 1,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_index: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> RunResult:
    """Judge the device's outputs for every case, and say where and why any is wrong.

    Args:
        table: the test kit's kernel CSV.
        goldens: the folder that `write_goldens` filled for it.
        outputs: the folder of the device's dumps.
        report: a folder for summary.txt, results.json and junit.xml, which also lets a run that
            was killed resume. Without one, nothing is written.
        standard: one of `verify`'s rules for convolutions, in place of the error bound. The other
            operations are always judged bit for bit.
        thresholds: overrides for that rule's own, or the bound's `slack`.
        saturate: whether the device turns a convolution's infinities into the finite limits, and
            NaN into 0.
        soc: the chip, for its number of cores.
        workers: processes to use on this machine; None for one per 500 rows, up to 8. With more
            than one, a script needs an `if __name__ == "__main__":` guard.
        distributed: share the rows with processes on other machines, found as under Slurm.
        coordinator: or find them through process 0, which listens at this HOST:PORT.
        processes: with `coordinator`, how many there are.
        process_index: with `coordinator`, which one this is.
        progress: called after each case, with the number done and the number to do.

    Returns:
        Whether the run `.passed`, and a record for each of its `.cases`.
    """
    from ascendjax.sweep.validator import Validator
    from ascendjax.verification.standards import is_bound

    rows, rule = read_table(Path(table)), None if is_bound(standard) else str(standard).lower()
    validator = Validator(
        Path(goldens), Path(outputs), rule, dict(thresholds or {}), saturate, get_soc(soc)
    )
    if report is None:
        if distributed or coordinator:
            raise AscendError("validate_table: processes merge their results in `report`; give it.")
        records = _reporting(run_rows(validator.judge, rows, workers), len(rows), progress)
        return RunResult(tuple(records), _VALIDATION_STATUSES)

    journal = Journal(Path(report), "validate")
    with process_share(distributed, coordinator, processes, process_index) as share:
        done = journal.read().keys()
        keys = {row.line: validator.fingerprint(row) for row in rows[share]}
        left = [row for row in rows[share] if keys[row.line] not in done]
        records = _reporting(run_rows(validator.judge, left, workers), len(left), progress)
        journal.write(share.start, ((keys[record.line], record) for record in records))
        if share.start:
            own = journal.merge(list(keys.values()))
            return RunResult(tuple(own), _VALIDATION_STATUSES, share.start)
    merged = journal.merge([keys.get(row.line) or validator.fingerprint(row) for row in rows])
    result = RunResult(tuple(merged), _VALIDATION_STATUSES)
    write_reports(Path(report), result.cases, result.counts)
    journal.clear()
    return result


def _reporting(
    records: Iterable[CaseRecord], total: int, progress: Callable[[int, int], None] | None
) -> Iterator[CaseRecord]:
    for done, record in enumerate(records, start=1):
        yield record
        if progress is not None:
            progress(done, total)
