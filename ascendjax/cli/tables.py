"""`ascendjax cases`, `golden` and `validate`: the commands that work on case tables."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

_Table = Annotated[Path, typer.Argument(help="The test kit's kernel CSV.")]
_Seed = Annotated[int, typer.Option(min=0)]
_Workers = Annotated[
    int | None,
    typer.Option(min=1, max=256, help="Cores to use here. By default one per 500 rows, up to 8."),
]
_PANEL = "Across machines"
_Distributed = Annotated[
    bool,
    typer.Option(
        "--distributed", help="Find the other processes, as under Slurm.", rich_help_panel=_PANEL
    ),
]
_Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Where process 0 listens.", rich_help_panel=_PANEL),
]
_Processes = Annotated[int | None, typer.Option(min=1, rich_help_panel=_PANEL)]
_ProcessIndex = Annotated[int | None, typer.Option(min=0, rich_help_panel=_PANEL)]
_SHOWN = 10


def cases(
    out: Annotated[Path, typer.Option(help="The table to write.")],
    count: Annotated[int, typer.Option(min=1, max=100_000)] = 1000,
    ops: Annotated[str, typer.Option(help="Any of conv3d,trans_data,compare,pack.")] = "conv3d",
    data: Annotated[str, typer.Option(help="The kit's L0, L1 or L2 mix, or integer.")] = "L1",
    seed: _Seed = 0,
    soc: options.SocName = "A2",
    as_json: options.AsJson = False,
) -> None:
    """Write a table of seeded random legal cases, rich in tails and edges."""
    from ascendjax.core.chips import get_soc
    from ascendjax.io.case_table import write_table
    from ascendjax.sweep.generator import COLUMNS, generate_rows

    rows = generate_rows(count, seed, [op.strip() for op in ops.split(",")], data, get_soc(soc))
    write_table(out, COLUMNS, report.progress(rows, "Cases", count))
    report.show(
        as_json, {"cases": count, "out": str(out)}, [("Cases", str(count)), *report.saved_row(out)]
    )


def golden(
    table: _Table,
    out: Annotated[Path, typer.Option(help="The folder for the cases' replay folders.")],
    seed: _Seed = 0,
    workers: _Workers = None,
    distributed: _Distributed = False,
    coordinator: _Coordinator = None,
    processes: _Processes = None,
    process_index: _ProcessIndex = None,
    as_json: options.AsJson = False,
) -> None:
    """Write each case's seeded inputs and golden. Cases that are already there are kept."""
    from ascendjax.io.case_table import read_table
    from ascendjax.io.replay_folder import ReplayFolder
    from ascendjax.io.run_report import run_document
    from ascendjax.sweep.golden import write_golden
    from ascendjax.sweep.journal import Journal
    from ascendjax.sweep.runner import process_share, run_rows

    rows = read_table(table)
    ReplayFolder.prepare(out)
    work, journal = functools.partial(write_golden, root=out, seed=seed), Journal(out, "golden")
    with process_share(distributed, coordinator, processes, process_index) as share:
        outcomes = report.progress(
            run_rows(work, rows[share], workers), "Goldens", len(rows[share])
        )
        journal.write(
            share.start, ((str(outcome["line"]), outcome) for outcome in outcomes), fresh=True
        )
    if share.start == 0:
        merged = journal.merge([str(row.line) for row in rows], share.step)
        document = run_document(merged, ("written", "kept", "error", "skipped"))
        journal.clear()
        _finish(document, as_json, document["counts"]["written"] + document["counts"]["kept"], out)


def validate(
    table: _Table,
    goldens: Annotated[Path, typer.Argument(metavar="DIR", help="What `golden` wrote.")],
    outputs: Annotated[Path, typer.Option(help="The device's <case>_dyn_output_0.bin files.")],
    report_folder: Annotated[
        Path, typer.Option("--report", help="For summary.txt, results.json and junit.xml.")
    ] = Path("report"),
    standard: Annotated[
        str | None, typer.Option(help="A vendor's rule for Conv3D, in place of the error bound.")
    ] = None,
    threshold: options.Thresholds = None,
    saturate: options.Saturate = False,
    soc: options.SocName = "A2",
    workers: _Workers = None,
    distributed: _Distributed = False,
    coordinator: _Coordinator = None,
    processes: _Processes = None,
    process_index: _ProcessIndex = None,
    as_json: options.AsJson = False,
) -> None:
    """Judge the device's output for every case, and say where and why any is wrong."""
    from ascendjax.core.chips import get_soc
    from ascendjax.io.case_table import read_table
    from ascendjax.io.run_report import run_document, write_reports
    from ascendjax.sweep.journal import Journal
    from ascendjax.sweep.runner import process_share, run_rows
    from ascendjax.sweep.validation import Validator

    rows, thresholds = read_table(table), options.parse_pairs(threshold, "--threshold")
    standard = None if standard in (None, "bound") else str(standard).lower()
    validator = Validator(goldens, outputs, standard, thresholds, saturate, get_soc(soc))
    journal = Journal(report_folder, "validate")
    with process_share(distributed, coordinator, processes, process_index) as share:
        done = journal.read().keys()
        keys = {row.line: validator.fingerprint(row) for row in rows[share]}
        left = [row for row in rows[share] if keys[row.line] not in done]
        outcomes = report.progress(run_rows(validator.judge, left, workers), "Judging", len(left))
        journal.write(share.start, ((keys[outcome["line"]], outcome) for outcome in outcomes))
    if share.start == 0:
        document = run_document(
            journal.merge([keys.get(r.line) or validator.fingerprint(r) for r in rows])
        )
        write_reports(report_folder, document)
        journal.clear()
        _finish(
            document,
            as_json,
            document["counts"]["passed"] + document["counts"]["failed"],
            report_folder,
        )


def _finish(document: dict[str, Any], as_json: bool, handled: int, folder: Path) -> None:
    """Exits with 1 for a failure; else with 2 for a malformed row, or if no case was handled."""
    from ascendjax.io.run_report import summary_lines

    report.show_lines(as_json, document, [*summary_lines(document, _SHOWN), f"Saved in {folder}"])
    counts = document["counts"]
    if counts.get("failed"):
        raise typer.Exit(1)
    if counts["error"]:
        raise AscendError(f"{counts['error']} row(s) could not be used.")
    if not handled:
        raise AscendError("every row was skipped.")
