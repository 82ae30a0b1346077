"""`ascendjax cases`, `golden` and `validate`: the commands that work on case tables."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import ascendjax as aj
from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

_Table = Annotated[Path, typer.Argument(help="The kit's kernel, aclnn or e2e CSV, or ATK's JSON.")]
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
_Only = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Just the cases with such names, as in 'conv3d_001*'."),
]
_Device = Annotated[str, typer.Option(help="What computes the convolutions: cpu, gpu or tpu.")]


def cases(
    out: Annotated[Path, typer.Option(help="The table to write.")],
    count: Annotated[int, typer.Option(min=1, max=100_000)] = 1000,
    ops: Annotated[
        str, typer.Option(help="Operations to take in turn, as in conv3d,compare,cast.")
    ] = "conv3d",
    data: Annotated[str, typer.Option(help="The kit's L0, L1 or L2 mix, or integer.")] = "L1",
    seed: _Seed = 0,
    soc: options.SocName = "A2",
    as_json: options.AsJson = False,
    device_layout: Annotated[
        bool, typer.Option("--device-layout", help="Blocked rows, as the A2 operator takes them.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a table that exists.")] = False,
    operator: Annotated[
        bool, typer.Option("--operator", help="Give conv3d rows float32, HF32 and groups too.")
    ] = False,
    cover: Annotated[
        bool, typer.Option("--cover", help="Layers large enough to reach every loop and tail.")
    ] = False,
    narrow: Annotated[
        bool, typer.Option("--narrow", help="Give cast the 8- and 4-bit types, and matmul int8.")
    ] = False,
) -> None:
    """Write a table of seeded random legal cases, rich in tails and edges."""
    from ascendjax.core.chips import get_soc
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.tables.rows import write_table
    from ascendjax.ops.record import GeneratorOptions
    from ascendjax.runs.tables.generate import generate_rows, generated_columns

    require_not_an_input("--out", out, soc)
    names = [name.strip() for name in ops.split(",")]
    wanted = GeneratorOptions(
        data=data,
        soc=get_soc(soc),
        device_layout=device_layout,
        operator=operator,
        cover=cover,
        narrow=narrow,
    )
    rows = generate_rows(count, seed, names, wanted)
    write_table(out, generated_columns(wanted), report.progress(rows, "Cases", count), force)

    shown: list[report.Row] = [("Cases", str(count))]
    has_convolutions = any(name.startswith("conv3d") for name in names)
    if has_convolutions and not device_layout:
        shown.append(("Note", "Rows are NCDHW. The operator on A2 and A3 needs --device-layout."))
    report.show(as_json, {"cases": count, "out": str(out)}, shown + report.saved_row(out))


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
    only: _Only = None,
    changed: Annotated[
        str | None,
        typer.Option(help="For changed inputs: adopt computes their golden; redraw replaces them."),
    ] = None,
    soc: options.SocName = "A2",
    device: _Device = "cpu",
    operations: options.OperationsFile = None,
) -> None:
    """Write each case's seeded inputs and golden. Cases that are already there are kept."""
    _set_jax_environment(device)
    with report.counting("Goldens") as progress:
        result = aj.write_goldens(
            table,
            out,
            seed=seed,
            workers=workers,
            distributed=distributed,
            coordinator=coordinator,
            processes=processes,
            process_index=process_index,
            progress=progress,
            only=only or None,
            changed=changed,
            soc=soc,
            announce=report.note,
            device=device,
            operations=operations,
        )
    _report_and_exit(result, as_json, out)


def validate(
    context: typer.Context,
    table: _Table,
    goldens: Annotated[Path, typer.Argument(metavar="DIR", help="What `golden` wrote.")],
    outputs: Annotated[Path, typer.Option(help="The folder of the kit's dumps.")],
    report_folder: Annotated[
        Path, typer.Option("--report", help="For report.html, cases.csv and the other reports.")
    ] = Path("report"),
    standard: Annotated[
        str | None, typer.Option(help="A vendor's rule, for Conv3D and for your own operations.")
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
    only: _Only = None,
    device: _Device = "cpu",
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail for any row not judged, and any warning.")
    ] = False,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="For the reports to record, as in commit=3fa1."),
    ] = None,
    rerun_failed: Annotated[
        bool,
        typer.Option("--rerun-failed", help="Keep the last run's passes, and judge the rest."),
    ] = False,
    operations: options.OperationsFile = None,
    tile: options.Tile = None,
) -> None:
    """Judge the device's output for every case, and say where and why any is wrong."""
    from ascendjax.runs.tables.api import ASSUMED_SOC, withdraw_earlier_reports

    _set_jax_environment(device)
    try:
        thresholds = options.parse_pairs(threshold, "--threshold")
        labels = _parse_labels(label or [])
        tile_sizes = options.parse_tile(tile)
    except AscendError:
        # `validate_table` would have done this first. No earlier pass may outlive a refused run.
        withdraw_earlier_reports(report_folder)
        raise
    source = context.get_parameter_source("soc")
    soc_was_given = source is not None and source.name != "DEFAULT"
    with report.counting("Judging") as progress:
        result = aj.validate_table(
            table,
            goldens,
            outputs,
            report=report_folder,
            standard=standard,
            thresholds=thresholds,
            saturate=saturate,
            soc=soc if soc_was_given else ASSUMED_SOC,
            workers=workers,
            distributed=distributed,
            coordinator=coordinator,
            processes=processes,
            process_index=process_index,
            progress=progress,
            only=only or None,
            device=device,
            strict=strict,
            labels=labels,
            rerun_failed=rerun_failed,
            operations=operations,
            tile=tile_sizes,
        )
    _report_and_exit(result, as_json, report_folder)


def _parse_labels(texts: list[str]) -> dict[str, str]:
    """Read each `KEY=VALUE`. A value is free text, so it may hold commas and equals signs."""
    labels: dict[str, str] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise AscendError(f"--label {text!r} must be KEY=VALUE, as in commit=3fa1.")
        if labels.setdefault(key, value) != value:
            raise AscendError(f"--label gives {key} as both {labels[key]} and {value}.")
    return labels


def _set_jax_environment(device: str) -> None:
    """Tell JAX how to start, in this process and in its workers, unless it is loaded already."""
    if "jax" in sys.modules:
        return
    # No accelerator is started unasked.
    if device.lower() == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    # Several processes may have to share one GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Looking for a TPU must not call a cloud's metadata server.
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")


def _report_and_exit(result: "aj.RunResult", as_json: bool, folder: Path) -> None:
    """Print a run's summary. Exit with 1 for a failure, or with 2 for unusable rows."""
    from ascendjax.io.reports.results_file import results_document
    from ascendjax.runs.tables.result import facts_of

    # Process 0 has every case, and reports for all.
    if result.process_index != 0:
        return
    counts = result.counts
    facts = facts_of(result)
    lines = [*result.summary(most=5).splitlines(), f"Saved in {folder}"]
    report.show_lines(as_json, results_document(result.cases, counts, facts), lines)
    if counts.get("failed"):
        raise typer.Exit(1)
    if counts["error"]:
        raise AscendError(f"{counts['error']} row(s) could not be used.")
    if counts["skipped"] == len(result.cases):
        raise AscendError("every row was skipped.")
    if not result.passed:
        raise typer.Exit(1)  # only --strict has an objection
