"""write_goldens and validate_table: a whole table, with resuming and merging.

What needs JAX is imported late, because a process that only hands out rows can do without it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from ascendjax.core.args import as_int
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import writing
from ascendjax.io.reports.folder import withdraw_reports, write_reports
from ascendjax.io.reports.page import RunFacts
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.journal import Journal
from ascendjax.io.runs.lock import locked
from ascendjax.io.runs.replay_folder import checksum
from ascendjax.io.tables.rows import Row, only_rows, read_table
from ascendjax.runs.pool.cluster import Cluster
from ascendjax.runs.pool.row_runner import DeviceChoice, Runner
from ascendjax.runs.pool.worker_processes import Workers
from ascendjax.runs.tables.result import RunResult
from ascendjax.runs.tables.settings import Validator
from ascendjax.verification.standards import is_bound, own_name

if TYPE_CHECKING:
    from ascendjax.runs.tables.case_files import CaseFiles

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
    only: str | Iterable[str] | None = None,
    changed: str | None = None,
    soc: SocLike = "A2",
    announce: Callable[[str], None] | None = None,
    device: DeviceChoice = "cpu",
) -> RunResult:
    """Write each case's seeded inputs and its golden, the result that a device should give.

    Cases that are already there are kept, so a run that was killed resumes. A row that is
    malformed or not modelled does not stop the rest.

    Args:
        table: the test kit's kernel, aclnn or e2e CSV, or ATK's JSON.
        out: gets a replay folder for each case.
        seed: a case's data depends only on this and its name.
        workers: processes to use on this machine; None for one per 500 rows, up to 8. With more
            than one, a script needs an `if __name__ == "__main__":` guard.
        distributed: share the rows with processes on other machines, found as under Slurm.
        coordinator: or find them through process 0, which listens at this HOST:PORT.
        processes: with `coordinator`, how many there are.
        process_index: with `coordinator`, which one this is.
        progress: called after each case, with the number done and the number to do.
        only: run just the cases whose names match these patterns, such as "conv3d_001*".
        changed: what to do with a file that is not as it was written, and so may be the user's.
            "adopt" keeps such inputs and computes their golden; "redraw" replaces them. By default
            the case is an error, and its folder is left as it is.
        soc: the chip, for rows that name theirs in `soc_series`, and for its HF32.
        announce: called before anything is written, with a sentence on the disk that is needed.
        device: what computes the convolutions: "cpu", "gpu", "tpu", or a list of JAX devices.

    Returns:
        Whether the run `.passed`, and a record for each of its `.cases`.
    """
    if changed not in (None, "adopt", "redraw"):
        raise AscendError(f"changed={changed!r} is unknown; use adopt or redraw.")
    rows, root, chip = only_rows(read_table(Path(table)), only), Path(out), get_soc(soc)
    seed, journal = as_int(seed, "write_goldens: seed", 0), Journal(root, "golden")
    write = functools.partial(_write_case, seed=seed, changed=changed)
    cluster = Cluster(distributed, coordinator, processes, process_index)
    runner = _runner(root, chip, device, cluster)
    with contextlib.ExitStack() as held:
        with _share(cluster, held, locked(root, "golden")) as share:
            own = rows[share]
            with Workers(workers, len(own), runner) as pool:
                sizes = pool.map(Runner.bytes_needed, own)
                _require_room(root, sum(sizes) * share.step, announce)
                outcomes = pool.map(functools.partial(Runner.outcomes, work=write), own)
                records = _reporting(outcomes, len(own), progress)
                journal.write(share.start, ((str(r.line), r) for r in records), fresh=True)
            if share.start:
                merged = journal.merge([str(row.line) for row in own])
                return RunResult(tuple(merged), _GOLDEN_STATUSES, share.start)
        merged = journal.merge([str(row.line) for row in rows], share.step)
        journal.clear()
    return RunResult(tuple(merged), _GOLDEN_STATUSES)


def _runner(root: Path, soc: Soc, device: DeviceChoice, cluster: Cluster) -> Runner:
    runner = Runner(root, soc, device)
    # A missing device is refused before anything is written, unless JAX must first join others.
    if cluster.is_alone:
        runner.launcher()
    return runner


def _write_case(files: CaseFiles, seed: int, changed: str | None) -> CaseRecord:
    from ascendjax.runs.tables.write_case import write_case

    return write_case(files, seed, changed)


def _require_room(root: Path, needed: int, announce: Callable[[str], None] | None) -> None:
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(root).free
    text = f"the goldens need {decimal(needed)} more of disk, and {root} has {decimal(free)} free"
    if needed > free:
        raise AscendError(f"{text}; make room, or write a part of the table with --only.")
    if announce is not None:
        announce(f"{text[0].upper()}{text[1:]}.")


@contextlib.contextmanager
def _share(
    cluster: Cluster, held: contextlib.ExitStack, lock: contextlib.AbstractContextManager[None]
) -> Iterator[slice]:
    """Process 0 holds the folder for all. If it can, it takes it before any other may start."""
    if cluster.known_index == 0:
        held.enter_context(lock)
    with cluster.share() as share:
        if share.start == 0 != cluster.known_index:
            held.enter_context(lock)
        yield share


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
    only: str | Iterable[str] | None = None,
    device: DeviceChoice = "cpu",
) -> RunResult:
    """Judge the device's outputs for every case, and say where and why any is wrong.

    Args:
        table: the test kit's kernel, aclnn or e2e CSV, or ATK's JSON.
        goldens: the folder that `write_goldens` filled for it.
        outputs: the folder of the device's dumps.
        report: a folder for report.html, cases.csv, summary.txt, results.json and junit.xml. It
            also lets a run that was killed resume. Without one, nothing is written.
        standard: one of `verify`'s rules for convolutions, in place of the error bound. The other
            operations are always judged bit for bit.
        thresholds: overrides for that rule's own, or the bound's `slack`.
        saturate: whether the device turns a convolution's infinities into the finite limits, and
            NaN into 0.
        soc: the chip, as for `write_goldens`, and for its number of cores.
        workers: processes to use on this machine; None for one per 500 rows, up to 8. With more
            than one, a script needs an `if __name__ == "__main__":` guard.
        distributed: share the rows with processes on other machines, found as under Slurm.
        coordinator: or find them through process 0, which listens at this HOST:PORT.
        processes: with `coordinator`, how many there are.
        process_index: with `coordinator`, which one this is.
        progress: called after each case, with the number done and the number to do.
        only: run just the cases whose names match these patterns, such as "conv3d_001*".
        device: what computes the convolutions: "cpu", "gpu", "tpu", or a list of JAX devices.

    Returns:
        Whether the run `.passed`, and a record for each of its `.cases`.
    """
    cluster = Cluster(distributed, coordinator, processes, process_index)
    folder = None if report is None else Path(report)
    if folder is None and not cluster.is_alone:
        raise AscendError("validate_table: processes merge their results in `report`; give it.")
    if folder is not None and not cluster.known_index:
        withdraw_earlier_reports(folder)

    whole, chip = read_table(Path(table)), get_soc(soc)
    facts = RunFacts(Path(table).name, checksum(Path(table)), len(whole), chip.name, saturate)
    rows, runner = only_rows(whole, only), _runner(Path(goldens), chip, device, cluster)
    rule = None if is_bound(standard) else own_name(str(standard))
    validator = Validator(
        Path(goldens),
        Path(outputs),
        rule,
        dict(thresholds or {}),
        saturate,
        chip,
        folder is not None,
    )

    def judge(pool: Workers, rows: list[Row]) -> Iterator[CaseRecord]:
        records = pool.map(functools.partial(Runner.outcomes, work=validator.judge), rows)
        return _reporting(records, len(rows), progress)

    if folder is None:
        with Workers(workers, len(rows), runner) as pool:
            return RunResult(tuple(judge(pool, rows)), _VALIDATION_STATUSES)
    journal = Journal(folder, "validate")
    with contextlib.ExitStack() as held:
        with _share(cluster, held, locked(folder, "validate")) as share:
            own, done = rows[share], journal.read().keys()
            with Workers(workers, len(own), runner) as pool:
                # The workers start meanwhile.
                keys = {row.line: validator.fingerprint(row) for row in own}
                records = judge(pool, [row for row in own if keys[row.line] not in done])
                journal.write(share.start, ((keys[record.line], record) for record in records))
            if share.start:
                merged = journal.merge(list(keys.values()))
                return RunResult(tuple(merged), _VALIDATION_STATUSES, share.start)
        merged = journal.merge([keys.get(row.line) or validator.fingerprint(row) for row in rows])
        result = RunResult(tuple(merged), _VALIDATION_STATUSES)
        write_reports(folder, result.cases, result.counts, facts)
        journal.clear()
    return result


def withdraw_earlier_reports(folder: Path) -> None:
    """Before anything can go wrong, so that no report claims a pass that this run did not find."""
    if folder.is_dir():
        with locked(folder, "validate"):
            withdraw_reports(folder)


def _reporting(
    records: Iterable[CaseRecord], total: int, progress: Callable[[int, int], None] | None
) -> Iterator[CaseRecord]:
    for done, record in enumerate(records, start=1):
        yield record
        if progress is not None:
            progress(done, total)
