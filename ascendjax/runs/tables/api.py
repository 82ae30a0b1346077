"""`write_goldens` and `validate_table`: running a whole table, with resuming and merging."""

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
from ascendjax.io.runs.journal import Journal, locked
from ascendjax.io.runs.replay_folder import checksum
from ascendjax.io.tables.rows import Row, only_rows, read_table
from ascendjax.runs.pool.cluster import Cluster, Share
from ascendjax.runs.pool.row_runner import DeviceChoice, RowRunner, Work
from ascendjax.runs.pool.worker_processes import WorkerProcesses
from ascendjax.runs.tables.result import RunResult
from ascendjax.runs.tables.settings import JudgeSettings, standard_name

if TYPE_CHECKING:
    from ascendjax.cube.reference.on_devices import Devices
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
    rows = only_rows(read_table(Path(table)), only)
    root = Path(out)
    chip = get_soc(soc)
    seed = as_int(seed, "write_goldens: seed", 0)
    cluster = Cluster(distributed, coordinator, processes, process_index)
    runner = _row_runner(root, chip, device, cluster)
    write = functools.partial(_write_case, seed=seed, changed=changed)

    # The folders themselves let this job resume, so its journal serves only to merge the records.
    journal = Journal(root, "golden")
    with contextlib.ExitStack() as lock_holder:
        with _join_and_lock(cluster, lock_holder, locked(root, "golden")) as share:
            own_rows = share.own_rows(rows)
            with WorkerProcesses(workers, len(own_rows), runner) as pool:
                own_bytes = sum(pool.map(RowRunner.bytes_to_write, own_rows))
                _require_disk_space(root, own_bytes * share.processes, announce)
                records = _run_rows(pool, write, own_rows, progress)
                entries = ((str(record.line), record) for record in records)
                journal.write(share.process_index, entries, fresh=True)
            if not share.is_first:
                own_cases = journal.merge([str(row.line) for row in own_rows])
                return RunResult(tuple(own_cases), _GOLDEN_STATUSES, share.process_index)
        # All processes have finished by now.
        cases = journal.merge([str(row.line) for row in rows], share.processes)
        journal.clear()
    return RunResult(tuple(cases), _GOLDEN_STATUSES)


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
    may_be_first = cluster.known_index in (0, None)
    if folder is not None and may_be_first:
        withdraw_earlier_reports(folder)

    table = Path(table)
    all_rows = read_table(table)
    chip = get_soc(soc)
    facts = RunFacts(table.name, checksum(table), len(all_rows), chip.name, saturate)
    rows = only_rows(all_rows, only)
    runner = _row_runner(Path(goldens), chip, device, cluster)
    settings = JudgeSettings(
        goldens=Path(goldens),
        outputs=Path(outputs),
        standard=standard_name(standard),
        thresholds=dict(thresholds or {}),
        saturate=saturate,
        soc=chip,
        by_both_rules=folder is not None,
    )
    judge = functools.partial(_judge_case, settings=settings)
    if folder is None:
        with WorkerProcesses(workers, len(rows), runner) as pool:
            return RunResult(tuple(_run_rows(pool, judge, rows, progress)), _VALIDATION_STATUSES)

    # A record is filed under its row's fingerprint, so it counts only while nothing has changed.
    journal = Journal(folder, "validate")
    with contextlib.ExitStack() as lock_holder:
        with _join_and_lock(cluster, lock_holder, locked(folder, "validate")) as share:
            own_rows = share.own_rows(rows)
            finished = journal.read().keys()
            with WorkerProcesses(workers, len(own_rows), runner) as pool:
                # The workers start up while the fingerprints are taken.
                keys = {row.line: settings.fingerprint(row) for row in own_rows}
                unfinished = [row for row in own_rows if keys[row.line] not in finished]
                records = _run_rows(pool, judge, unfinished, progress)
                entries = ((keys[record.line], record) for record in records)
                journal.write(share.process_index, entries)
            if not share.is_first:
                own_cases = journal.merge(list(keys.values()))
                return RunResult(tuple(own_cases), _VALIDATION_STATUSES, share.process_index)
        # All processes have finished by now.
        all_keys = [keys.get(row.line) or settings.fingerprint(row) for row in rows]
        result = RunResult(tuple(journal.merge(all_keys)), _VALIDATION_STATUSES)
        write_reports(folder, result.cases, result.counts, facts)
        journal.clear()
    return result


def withdraw_earlier_reports(folder: Path) -> None:
    """Remove the reports of an earlier run from the folder.

    This comes before anything can go wrong, so that no report claims a pass that this run did not
    find.
    """
    if folder.is_dir():
        with locked(folder, "validate"):
            withdraw_reports(folder)


def _row_runner(root: Path, soc: Soc, device: DeviceChoice, cluster: Cluster) -> RowRunner:
    """Return a runner for rows whose replay folders are under `root`."""
    runner = RowRunner(functools.partial(_parse_row, root=root, soc=soc), device)
    # A missing device is refused before anything is written. But in a cluster, JAX must join the
    # other processes before it may look for devices.
    if cluster.is_alone:
        runner.require_device()
    return runner


@contextlib.contextmanager
def _join_and_lock(
    cluster: Cluster,
    lock_holder: contextlib.ExitStack,
    lock: contextlib.AbstractContextManager[None],
) -> Iterator[Share]:
    """Yield this process's share of the cluster, and have process 0 lock the folder for all.

    The lock goes into `lock_holder`, since process 0 still needs it to merge after this block.
    """
    # If process 0 knows its index, it locks before joining, and so before any other can start.
    locks_before_joining = cluster.known_index == 0
    if locks_before_joining:
        lock_holder.enter_context(lock)
    with cluster.share() as share:
        if share.is_first and not locks_before_joining:
            lock_holder.enter_context(lock)
        yield share


def _run_rows(
    pool: WorkerProcesses, work: Work, rows: list[Row], progress: Callable[[int, int], None] | None
) -> Iterator[CaseRecord]:
    """Do the work on each row, and yield the records in order as they come."""
    records = pool.map(functools.partial(RowRunner.run, work=work), rows)
    for done, record in enumerate(records, start=1):
        yield record
        if progress is not None:
            progress(done, len(rows))


def _require_disk_space(root: Path, needed: int, announce: Callable[[str], None] | None) -> None:
    """Refuse goldens that would not fit under `root`, or else announce how much they need."""
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(root).free
    facts = f"goldens need {decimal(needed)} more of disk, and {root} has {decimal(free)} free"
    if needed > free:
        raise AscendError(f"the {facts}; make room, or write a part of the table with --only.")
    if announce is not None:
        announce(f"The {facts}.")


# These three are the steps that workers run. Each imports its module, and with it JAX, only when it
# is called. So a process can send them to its workers without loading JAX itself.


def _parse_row(row: Row, root: Path, soc: Soc) -> CaseFiles:
    from ascendjax.runs.tables.case_files import CaseFiles

    return CaseFiles(row, root, soc)


def _write_case(
    files: CaseFiles, devices: Devices | None, seed: int, changed: str | None
) -> CaseRecord:
    from ascendjax.runs.tables.write_case import write_case

    return write_case(files, seed, changed, devices)


def _judge_case(files: CaseFiles, devices: Devices | None, settings: JudgeSettings) -> CaseRecord:
    from ascendjax.runs.tables.judge_case import judge_case

    return judge_case(files, settings, devices).record
