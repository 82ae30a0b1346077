"""`ascendjax tiling search`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

if TYPE_CHECKING:
    from ascendjax.conv.problem import Conv3DProblem
    from ascendjax.conv.tiling.struct import Tiling
    from ascendjax.core.chips import Soc
    from ascendjax.io.tilings.layers import Layer

_CAVEAT = "Times are modelled. The vendor's API does not let users set these fields."


def search(
    input_shape: options.InputShape = None,
    weight_shape: options.WeightShape = None,
    stride: options.Stride = None,
    padding: options.Padding = None,
    dilation: options.Dilation = None,
    dtype: Annotated[str, typer.Option(help="float16, bfloat16 or float32.")] = "float16",
    bias: Annotated[bool, typer.Option("--bias", help="The layer has a bias.")] = False,
    layers: Annotated[Path | None, typer.Option(help="A network's layers, as JSON.")] = None,
    pin: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Fix a field; may be repeated.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(help="Only what the vendor's 'api' kernel, or its 'operator', runs."),
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, help="Also list the next best.")] = 1,
    out: Annotated[
        Path | None, typer.Option(help="JSON; or NAME.bin, NAME.h or NAME_runtime_kb.json.")
    ] = None,
    soc: options.SocName = "A2",
    as_json: options.AsJson = False,
    groups: options.Groups = None,
    hf32: options.Hf32 = None,
    distinct: Annotated[
        bool, typer.Option("--distinct", help="Let --top-k differ in L0 tiles, and save them all.")
    ] = False,
) -> None:
    """Find the tiling with the least modelled time, for one layer or a whole network."""
    import ascendjax as aj
    from ascendjax.io.atomic import require_writable
    from ascendjax.io.tilings.file import is_binary
    from ascendjax.io.tilings.knowledge_base import is_knowledge_base
    from ascendjax.io.tilings.layers import read_layers

    if out is not None:
        require_writable(out)
        if is_knowledge_base(out):
            if preset not in (None, "operator"):
                raise AscendError("a knowledge base takes only what --preset operator finds.")
            preset = "operator"
    keywords = {"soc": aj.get_soc(soc), "pin": _parse_pins(pin), "preset": preset}
    steps = options.parse_geometry(stride=stride, padding=padding, dilation=dilation)
    if layers is not None:
        if input_shape or weight_shape or steps or bias or groups or top_k > 1:
            raise AscendError("--layers gives every shape, stride and bias, and takes no --top-k.")
        if out is not None and is_binary(out):
            raise AscendError("the binary struct holds one tiling; save a network's as .json.")
        figures, rows = _search_network(read_layers(layers, dtype, bool(hf32)), keywords, out)
    elif input_shape is None or weight_shape is None:
        raise AscendError("give --input-shape and --weight-shape, or --layers.")
    else:
        problem = aj.Conv3DProblem(
            options.parse_ints(input_shape, "--input-shape"),
            options.parse_ints(weight_shape, "--weight-shape"),
            steps.get("stride", 1),
            steps.get("padding", 0),
            steps.get("dilation", 1),
            dtype=dtype,
            bias=bias,
            groups=groups or 1,
            hf32=bool(hf32),
        )
        figures, rows = _search_layer(
            problem, keywords | {"top_k": top_k, "distinct": distinct}, out
        )
    report.show(as_json, figures, [*rows, ("Note", _CAVEAT), *_saved_rows(out)])


def _saved_rows(out: Path | None) -> list[report.Row]:
    from ascendjax.io.tilings.file import is_binary, is_for_a_kernel
    from ascendjax.io.tilings.knowledge_base import is_knowledge_base

    if out is not None and is_knowledge_base(out):
        return [("Saved", f"{out}. No NPU has loaded an entry that this project wrote.")]
    if out is None or out.suffix.lower() == ".json" or is_binary(out) or is_for_a_kernel(out):
        return report.saved_row(out)
    return [("Saved", f"{out}, as JSON")]


def _parse_pins(texts: list[str] | None) -> dict[str, int]:
    pins = options.parse_pairs(texts, "--pin")
    if bad := [name for name, value in pins.items() if not value.isdecimal()]:
        raise AscendError(f"--pin {bad[0]} needs a whole number, as in mL0=128.")
    return {name: int(value) for name, value in pins.items()}


def _search_layer(
    problem: "Conv3DProblem", keywords: dict[str, Any], out: Path | None
) -> tuple[dict[str, object], list[report.Row]]:
    import ascendjax as aj
    from ascendjax.cli import tiling_report
    from ascendjax.conv.tiling.check import check_in

    soc = keywords["soc"]
    with report.working() as stage:
        stage("Searching")
        found = aj.search_tiling(problem, **keywords)
    if out is not None:
        _save(out, found.tilings if keywords["distinct"] else [found.best], problem, soc)
    default = aj.estimate(aj.get_tiling(problem, soc=soc), problem, soc=soc).microseconds
    best = check_in(found.cost.setting, found.best, problem)
    others = list(zip(found.tilings, found.costs, strict=True))[1:]
    figures = tiling_report.judged_figures(best, found.cost) | {
        "evaluated": found.evaluated,
        "default_microseconds": default,
        "next_best": [{"fields": vars(t), "microseconds": cost.microseconds} for t, cost in others],
    }
    rows = tiling_report.judged_rows(best, found.cost)
    rows.append(
        ("Search", f"{found.evaluated} candidates; get_tiling's choice takes {default:.1f} us")
    )
    for rank, (t, cost) in enumerate(others, start=2):
        changes = (f"{k}={v}" for k, v in vars(t).items() if v != getattr(found.best, k))
        rows.append((f"No. {rank}", f"{cost.microseconds:.1f} us with {' '.join(changes)}"))
    return figures, rows


def _save(out: Path, tilings: "Sequence[Tiling]", problem: "Conv3DProblem", soc: "Soc") -> None:
    """All of them, or the first where the form holds only one for a layer."""
    from ascendjax.conv.tiling.setting import resolve_setting
    from ascendjax.io.tilings import file
    from ascendjax.io.tilings.document import FORMAT_VERSION, tiling_document
    from ascendjax.io.tilings.knowledge_base import is_knowledge_base

    if len(tilings) == 1 or file.is_binary(out) or is_knowledge_base(out):
        file.write_tiling(out, tilings[0], problem, soc=soc)
    elif file.is_for_a_kernel(out):
        named = [(f"candidate {index}", t, problem) for index, t in enumerate(tilings)]
        file.write_for_a_kernel(out, named, soc)
    else:
        setting = resolve_setting("tiling search", problem, soc)
        documents = [tiling_document(t, setting) for t in tilings]
        file.write_json(out, {"format_version": FORMAT_VERSION, "tilings": documents})


def _search_network(
    layers: "list[Layer]", keywords: dict[str, Any], out: Path | None
) -> tuple[dict[str, object], list[report.Row]]:
    import ascendjax as aj
    from ascendjax.cli import tiling_report
    from ascendjax.conv.tiling.check import check_in
    from ascendjax.io.tilings.document import FORMAT_VERSION
    from ascendjax.io.tilings.file import is_for_a_kernel, write_for_a_kernel, write_json
    from ascendjax.search.api import ProblemError

    try:
        with report.counting("Searching") as progress:
            results = aj.search_tilings(
                (each.problem for each in layers), **keywords, progress=progress
            )
    except ProblemError as error:
        raise AscendError(f"{layers[error.index].name}: {error.reason}") from error
    soc, documents = keywords["soc"], []
    totals = {"default_microseconds": 0.0, "microseconds": 0.0}
    rows: list[report.Row] = [
        ("Layer", f"{'default us':>12} {'searched us':>12}  cube  bottleneck")
    ]
    for (name, problem, calls), found in zip(layers, results, strict=True):
        default = aj.estimate(aj.get_tiling(problem, soc=soc), problem, soc=soc).microseconds
        cost = found.cost
        figures = tiling_report.judged_figures(check_in(cost.setting, found.best, problem), cost)
        documents.append({"name": name, **figures, "default_microseconds": default, "count": calls})
        totals["default_microseconds"] += calls * float(default)
        totals["microseconds"] += calls * float(cost.microseconds)
        times = f"{default:12.1f} {cost.microseconds:12.1f}"
        label = f"{name} x {calls}" if calls > 1 else name
        rows.append((label, f"{times}  {cost.cube_utilisation:4.0%}  {cost.bottleneck}"))
    network = {"format_version": FORMAT_VERSION, "total": totals, "tilings": documents}
    if out is not None and is_for_a_kernel(out):
        pairs = zip(layers, results, strict=True)
        write_for_a_kernel(
            out, [(each.name, found.best, each.problem) for each, found in pairs], soc
        )
    elif out is not None:
        write_json(out, network)
    total = "{:12.1f} {:12.1f}  on {}".format(*totals.values(), soc.name)
    return network, [*rows, ("Total", total)]
