"""`write_goldens` and `validate_table`: running a whole table, with resuming and merging."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import hashlib
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from rich.filesize import decimal

from ascendjax import __version__
from ascendjax.core.args import as_int
from ascendjax.core.chips import Soc, SocLike, chip_identity, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import writing
from ascendjax.io.paths import PathLike, require_not_an_input
from ascendjax.io.reports.facts import RunFacts, checked_labels, outputs_checksum
from ascendjax.io.reports.folder import last_results, withdraw_reports, write_reports
from ascendjax.io.reports.record import GOLDEN_STATUSES, VALIDATION_STATUSES, CaseRecord
from ascendjax.io.reports.results_file import StoredRun
from ascendjax.io.runs.journal import Journal, locked
from ascendjax.io.runs.replay_folder import checksum
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tables.dialects import find_dialect
from ascendjax.io.tables.near_misses import column_warnings, nearest_name, unread_columns
from ascendjax.io.tables.rows import Row, only_rows, read_table
from ascendjax.runs.pool.cluster import Cluster, Share
from ascendjax.runs.pool.lack_of_memory import out_of_memory
from ascendjax.runs.pool.row_runner import DeviceChoice, RowRunner, Work
from ascendjax.runs.pool.worker_processes import WorkerProcesses
from ascendjax.runs.tables.result import RunResult, facts_of
from ascendjax.runs.tables.second_run import RunPlan, plan_rerun
from ascendjax.runs.tables.settings import JudgeSettings, standard_name
from ascendjax.verification.rules import BOUND, Thresholds, checked_tile

if TYPE_CHECKING:
    from ascendjax.cube.reference.on_devices import Devices
    from ascendjax.ops.user_defined.collection import OperationsLike, UserOperations
    from ascendjax.runs.tables.case_files import CaseFiles


Patterns: TypeAlias = str | Iterable[str]
Progress: TypeAlias = Callable[[int, int], None]


class _AssumedSoc(str):
    """This is a chip's name that nobody gave. It works as any other, and reports mark it."""


ASSUMED_SOC = _AssumedSoc("A2")


def write_goldens(
    table: PathLike,
    out: PathLike,
    *,
    seed: int = 0,
    workers: int | None = 1,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_index: int | None = None,
    progress: Progress | None = None,
    only: Patterns | None = None,
    changed: str | None = None,
    soc: SocLike = "A2",
    announce: Callable[[str], None] | None = None,
    device: DeviceChoice = "cpu",
    operations: OperationsLike | None = None,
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
        operations: your own, as NumPy or JAX functions by name, or the Python file that defines
            them. Each gets a row's inputs as NumPy arrays and its attributes as keywords, and
            returns an output or a tuple of them.

    Returns:
        Whether the run `.passed`, and a record for each of its `.cases`.
    """
    if changed not in (None, "adopt", "redraw"):
        raise AscendError(f"changed={changed!r} is unknown; use adopt or redraw.")
    root = Path(out)
    require_not_an_input("--out", root, table, soc)
    all_rows = read_table(Path(table))
    patterns = _as_patterns(only)
    rows = only_rows(all_rows, patterns)
    chip = get_soc(soc)
    facts = _table_facts(Path(table), all_rows, rows, patterns, chip)
    seed = as_int(seed, "write_goldens: seed", 0)
    cluster = Cluster(distributed, coordinator, processes, process_index)
    runner = _row_runner(root, chip, device, cluster, _load_operations(operations))
    write = functools.partial(_write_case, seed=seed, changed=changed)

    # The folders themselves let this job resume, so its journal serves only to merge the records.
    journal = Journal(root, "golden")
    with contextlib.ExitStack() as lock_holder:
        with _join_and_lock(cluster, lock_holder, locked(root, "golden")) as share:
            own_rows = share.own_rows(rows)
            with WorkerProcesses(workers, len(own_rows), runner) as pool:
                own_bytes = sum(pool.map(RowRunner.bytes_to_write, own_rows, lambda row: 0))
                _require_disk_space(root, own_bytes * share.processes, announce)
                records = _run_rows(pool, write, own_rows, progress)
                entries = ((str(record.line), record) for record in records)
                journal.write(share.process_index, entries, fresh=True)
            if not share.is_first:
                own_cases = journal.merge([str(row.line) for row in own_rows])
                return RunResult(tuple(own_cases), GOLDEN_STATUSES, share.process_index)
        # All processes have finished by now.
        cases = journal.merge([str(row.line) for row in rows], share.processes)
        journal.clear()
    return RunResult(tuple(cases), GOLDEN_STATUSES, _facts=facts)


def validate_table(
    table: PathLike,
    goldens: PathLike,
    outputs: PathLike,
    *,
    report: PathLike | None = None,
    standard: str | None = None,
    thresholds: Thresholds | None = None,
    saturate: bool = False,
    soc: SocLike = ASSUMED_SOC,
    workers: int | None = 1,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_index: int | None = None,
    progress: Progress | None = None,
    only: Patterns | None = None,
    device: DeviceChoice = "cpu",
    strict: bool = False,
    labels: Mapping[str, object] | None = None,
    rerun_failed: bool = False,
    operations: OperationsLike | None = None,
    tile: Sequence[int] | None = None,
) -> RunResult:
    """Judge the device's outputs for every case, and say where and why any is wrong.

    Args:
        table: the test kit's kernel, aclnn or e2e CSV, or ATK's JSON.
        goldens: the folder that `write_goldens` filled for it.
        outputs: the folder of the device's dumps.
        report: a folder for report.html, cases.csv, summary.txt, results.json and junit.xml. It
            also lets a run that was killed resume. Without one, nothing is written.
        standard: one of `verify`'s rules for convolutions, in place of the error bound, and for
            the floats that your `operations` give. All else is judged bit for bit.
        thresholds: overrides for that rule's own, or the bound's `slack`.
        saturate: whether the device turns a convolution's infinities into the finite limits, and
            NaN into 0.
        soc: the chip, as for `write_goldens`, and for its number of cores. If it is not given,
            the reports say that it was assumed.
        workers: processes to use on this machine; None for one per 500 rows, up to 8. With more
            than one, a script needs an `if __name__ == "__main__":` guard.
        distributed: share the rows with processes on other machines, found as under Slurm.
        coordinator: or find them through process 0, which listens at this HOST:PORT.
        processes: with `coordinator`, how many there are.
        process_index: with `coordinator`, which one this is.
        progress: called after each case, with the number done and the number to do.
        only: run just the cases whose names match these patterns, such as "conv3d_001*".
        device: what computes the convolutions: "cpu", "gpu", "tpu", or a list of JAX devices.
        strict: also fail the run for a row that was skipped or left out, and for any warning, such
            as a disagreement between the bound and the vendor's rule.
        labels: what the reports should record besides, such as {"commit": "3fa1"}.
        rerun_failed: keep the passes of the last run in `report`, and judge only the other rows. A
            case whose row, goldens or dump has changed is judged again too.
        operations: your own, as for `write_goldens`.
        tile: the (M, N) of a Matmul kernel's tiles, by which its errors are then located.

    Returns:
        Whether the run `.passed`, its `.headline`, and a record for each of its `.cases`.
    """
    cluster = Cluster(distributed, coordinator, processes, process_index)
    folder = None if report is None else Path(report)
    if folder is None and not cluster.is_alone:
        raise AscendError("validate_table: processes merge their results in `report`; give it.")
    require_not_an_input("--report", folder, table, soc)
    last_run = _require_last_run(folder) if rerun_failed else None
    may_be_first = cluster.known_index in (0, None)
    patterns = _as_patterns(only)
    all_rows, rows = _start_run(Path(table), patterns, folder if may_be_first else None)

    chip = get_soc(soc)
    own = _load_operations(operations)
    runner = _row_runner(Path(goldens), chip, device, cluster, own)
    settings = JudgeSettings(
        goldens=Path(goldens),
        outputs=Path(outputs),
        standard=standard_name(standard),
        thresholds=dict(thresholds or {}),
        saturate=saturate,
        soc=chip,
        by_both_rules=folder is not None or bool(strict),
        function_digests={} if own is None else own.digests,
        tile=checked_tile("validate_table", tile),
    )
    facts = dataclasses.replace(
        _table_facts(Path(table), all_rows, rows, patterns, chip),
        soc_assumed=soc is ASSUMED_SOC,
        saturate=bool(saturate),
        standard=settings.standard or BOUND,
        thresholds={name: _threshold_text(value) for name, value in settings.thresholds.items()},
        strict=bool(strict),
        labels=checked_labels(labels),
        operations=settings.function_digests,
    )
    if last_run is None:
        plan = RunPlan(to_judge=rows, carried={}, facts=facts)
    else:
        plan = plan_rerun(last_run, all_rows, rows, settings, facts)

    judge = functools.partial(_judge_case, settings=settings)
    if folder is None:
        with WorkerProcesses(workers, len(rows), runner) as pool:
            return _whole_result(plan, _run_rows(pool, judge, rows, progress))

    # A record is filed under its row's key, so it counts only while nothing has changed.
    journal = Journal(folder, "validate")
    with contextlib.ExitStack() as lock_holder:
        with _join_and_lock(cluster, lock_holder, locked(folder, "validate")) as share:
            own_rows = share.own_rows(plan.to_judge)
            finished = journal.read().keys()
            with WorkerProcesses(workers, len(own_rows), runner) as pool:
                # The workers start up while the fingerprints are taken.
                keys = {row.line: _journal_key(row, settings) for row in own_rows}
                unfinished = [row for row in own_rows if keys[row.line] not in finished]
                records = _run_rows(pool, judge, unfinished, progress)
                entries = ((keys[record.line], record) for record in records)
                journal.write(share.process_index, entries)
            if not share.is_first:
                own_cases = tuple(journal.merge(list(keys.values())))
                own_facts = dataclasses.replace(facts, rows=len(own_cases), left_out=0)
                return RunResult(own_cases, VALIDATION_STATUSES, share.process_index, own_facts)
        # All processes have finished by now.
        all_keys = [keys.get(row.line) or _journal_key(row, settings) for row in plan.to_judge]
        result = _whole_result(plan, journal.merge(all_keys))
        write_reports(folder, result.cases, result.counts, facts_of(result))
        journal.clear()
    return result


def _as_patterns(only: Patterns | None) -> list[str] | None:
    if only is None:
        return None
    return [only] if isinstance(only, str) else list(only)


def _require_last_run(folder: Path | None) -> StoredRun:
    """Return the last run that finished in a report folder, or refuse to run its failures."""
    if folder is None:
        raise AscendError("validate_table: rerun_failed finds the last run in `report`; give it.")
    last_run = last_results(folder)
    if last_run is None:
        raise AscendError(
            f"--rerun-failed: {folder} holds no results.json of an earlier run; give that run's "
            "--report, or leave the option out."
        )
    return last_run


def _start_run(
    table: Path, patterns: list[str] | None, folder: Path | None
) -> tuple[list[Row], list[Row]]:
    """Return all rows and the chosen ones, and withdraw the earlier reports in `folder`.

    A choice that picks no row is refused, and leaves those reports as they are. That is a slip of
    the keyboard, which says nothing against them.
    """
    try:
        all_rows = read_table(table)
    except (AscendError, OSError):
        withdraw_earlier_reports(folder)
        raise
    rows = only_rows(all_rows, patterns)
    if folder is not None and not rows:
        raise AscendError("validate_table: `only` is empty, so there is nothing to report on.")
    withdraw_earlier_reports(folder)
    return all_rows, rows


def _table_facts(
    table: Path, all_rows: list[Row], rows: list[Row], patterns: list[str] | None, soc: Soc
) -> RunFacts:
    """Return the facts that both kinds of run record. `rows` are those that `patterns` chose."""
    return RunFacts(
        table=table.name,
        table_sha256=checksum(table),
        rows=len(all_rows),
        soc=soc.name,
        soc_sha256=hashlib.sha256(chip_identity(soc).encode()).hexdigest(),
        date=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        version=__version__,
        only=patterns or [],
        left_out=len(all_rows) - len(rows),
        unread_columns=unread_columns(all_rows),
    )


def _threshold_text(value: float | str) -> str:
    """Spell a threshold in one way, so that "1e-3" and 0.001 count as the same setting."""
    try:
        return str(float(value))
    except (TypeError, ValueError):
        return str(value)


def _journal_key(row: Row, settings: JudgeSettings) -> str:
    # Another version may judge differently, so a run never resumes from its records.
    return f"{__version__}/{settings.fingerprint(row)}"


def _whole_result(plan: RunPlan, judged: Iterable[CaseRecord]) -> RunResult:
    """Put the records that were made and those that were carried over in the table's order."""
    cases = sorted([*judged, *plan.carried.values()], key=lambda case: case.line)
    facts = dataclasses.replace(plan.facts, outputs_sha256=outputs_checksum(cases))
    return RunResult(tuple(cases), VALIDATION_STATUSES, _facts=facts)


def withdraw_earlier_reports(folder: Path | None) -> None:
    """Set aside the reports of an earlier run in the folder, if one is given.

    This comes before anything can go wrong, so that no report claims a pass that this run did not
    find.
    """
    if folder is not None and folder.is_dir():
        with locked(folder, "validate"):
            withdraw_reports(folder)


def _load_operations(operations: OperationsLike | None) -> UserOperations | None:
    """Load and check the user's operations. Only a run that has some needs JAX in this process."""
    if operations is None:
        return None
    from ascendjax.ops.user_defined.collection import UserOperations

    return UserOperations(operations)


def _row_runner(
    root: Path, soc: Soc, device: DeviceChoice, cluster: Cluster, own: UserOperations | None
) -> RowRunner:
    """Return a runner for rows whose replay folders are under `root`."""
    runner = RowRunner(functools.partial(_parse_row, root=root, soc=soc, own=own), device)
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
    pool: WorkerProcesses, work: Work, rows: list[Row], progress: Progress | None
) -> Iterator[CaseRecord]:
    """Do the work on each row, and yield the records in order as they come."""
    records = pool.map(functools.partial(RowRunner.run, work=work), rows, out_of_memory)
    for done, (row, record) in enumerate(zip(rows, records, strict=True), start=1):
        warnings = [*record.warnings, *column_warnings(row)]
        yield dataclasses.replace(record, row_sha256=row.digest, warnings=warnings)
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


def _spelling_hint(row: Row, known: Collection[str]) -> str:
    """Name the operation that a row may have meant, if its own is nearly a known one."""
    dialect = find_dialect(row)
    if not row.text(dialect.operator_column):
        return ""
    name = dialect.operation_name(row)
    # A product that adds a matrix, such as addmm, is a call of its own and no misspelt mm.
    meant = None if name in known or "add" in name else nearest_name(name, known)
    return "" if meant is None else f"; did you mean {meant!r}?"


# These three are the steps that workers run. Each imports its module, and with it JAX, only when it
# is called. So a process can send them to its workers without loading JAX itself.


def _parse_row(row: Row, root: Path, soc: Soc, own: UserOperations | None) -> CaseFiles:
    from ascendjax.ops import table_operations
    from ascendjax.runs.tables.case_files import CaseFiles

    try:
        return CaseFiles(row, root, soc, own)
    except Unmodelled as reason:
        known = [*table_operations(), *(() if own is None else own.digests)]
        raise Unmodelled(f"{reason}{_spelling_hint(row, known)}") from None


def _write_case(
    files: CaseFiles, devices: Devices | None, seed: int, changed: str | None
) -> CaseRecord:
    from ascendjax.runs.tables.write_case import write_case

    return write_case(files, seed, changed, devices)


def _judge_case(files: CaseFiles, devices: Devices | None, settings: JudgeSettings) -> CaseRecord:
    from ascendjax.runs.tables.judge_case import judge_case

    return judge_case(files, settings, devices).record
