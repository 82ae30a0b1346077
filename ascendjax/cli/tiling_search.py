"""`ascendjax tiling search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

if TYPE_CHECKING:
    from ascendjax.conv.problem import Conv3DProblem
    from ascendjax.runs.network import TunedNetwork
    from ascendjax.search.api import SearchResult

_CAVEAT = "Times are modelled. The vendor's API does not let users set these fields."


def search(
    input_shape: options.InputShape = None,
    weight_shape: options.WeightShape = None,
    stride: options.Stride = None,
    padding: options.Padding = None,
    dilation: options.Dilation = None,
    dtype: Annotated[str, typer.Option(help="float16, bfloat16 or float32.")] = "float16",
    bias: Annotated[bool, typer.Option("--bias", help="The layer has a bias.")] = False,
    layers: Annotated[Path | None, typer.Option(help="A network as JSON, or a profile.")] = None,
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
    soc: Annotated[
        str | None, typer.Option(help="A product, a SoC or a chip file; else a profile's, else A2.")
    ] = None,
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
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.profiles.rows import is_profile
    from ascendjax.io.tilings.layers import read_layers
    from ascendjax.runs import network
    from ascendjax.runs.profile import layers_of

    if out is not None:
        require_writable(out)
        require_not_an_input("--out", out, layers, soc)
        preset = network.preset_for_file(out, preset)
    chip = aj.get_soc(soc or "A2")
    pins = _parse_pins(pin)
    warnings: list[str] = []
    geometry = options.parse_geometry(stride=stride, padding=padding, dilation=dilation)

    if layers is not None:
        if input_shape or weight_shape or geometry or bias or groups or top_k > 1:
            raise AscendError("--layers gives every shape, stride and bias, and takes no --top-k.")
        if out is not None:
            network.require_network_format(out)
        if is_profile(layers):
            profile = aj.price_profile(layers, soc=soc)
            chip = profile.soc
            layer_list = layers_of(profile, layers)
            left_out = len(profile.kernels) - len(layer_list)
            if left_out:
                warnings.append(f"{left_out} kernel(s) are left out: gradients, or not priced.")
        else:
            layer_list = read_layers(layers, dtype, bool(hf32))
        with report.counting("Searching") as progress:
            tuned = network.search_network(
                layer_list, soc=chip, pin=pins, preset=preset, progress=progress
            )
        if out is not None:
            network.save_network(out, tuned, warnings.append)
        figures = network.network_document(tuned)
        rows = _network_rows(tuned)
    elif input_shape is not None and weight_shape is not None:
        problem = aj.Conv3DProblem(
            options.parse_ints(input_shape, "--input-shape"),
            options.parse_ints(weight_shape, "--weight-shape"),
            stride=geometry.get("stride", 1),
            padding=geometry.get("padding", 0),
            dilation=geometry.get("dilation", 1),
            dtype=dtype,
            bias=bias,
            groups=groups or 1,
            hf32=bool(hf32),
        )
        with report.working() as stage:
            stage("Searching")
            found = aj.search_tiling(
                problem, soc=chip, top_k=top_k, pin=pins, preset=preset, distinct=distinct
            )
        if out is not None:
            kept = found.tilings if distinct else [found.best]
            network.save_candidates(out, kept, problem, chip, warnings.append)
        figures, rows = _report_search(found, problem)
    else:
        raise AscendError("give --input-shape and --weight-shape, or --layers.")

    rows.append(("Note", _CAVEAT))
    if out is not None:
        rows.append(("Saved", _describe_saved_file(out)))
    if warnings:
        figures["warnings"] = warnings
        rows += [("Warning", text) for text in warnings]
    report.show(as_json, figures, rows)


def _parse_pins(texts: list[str] | None) -> dict[str, int]:
    pins = {}
    for name, value in options.parse_pairs(texts, "--pin").items():
        if not value.isdecimal():
            raise AscendError(f"--pin {name} needs a whole number, as in mL0=128.")
        pins[name] = int(value)
    return pins


def _report_search(
    found: "SearchResult", problem: "Conv3DProblem"
) -> tuple[dict[str, object], list[report.Row]]:
    """Return the JSON figures and the rows on one layer's best tiling, and on the next best."""
    from ascendjax.cli import tiling_report
    from ascendjax.io.tilings.evaluation import evaluation_document
    from ascendjax.runs.network import default_microseconds, evaluate_best

    best = evaluate_best(found, problem)
    default = default_microseconds(problem, best.check.setting.soc)
    rows = tiling_report.evaluation_rows(best)
    rows.append(
        ("Search", f"{found.evaluated} candidates; get_tiling's choice takes {default:.1f} us")
    )
    next_best = []
    runners_up = zip(found.tilings[1:], found.costs[1:], strict=True)
    for rank, (tiling, cost) in enumerate(runners_up, start=2):
        fields = vars(tiling)
        next_best.append({"fields": fields, "microseconds": cost.microseconds})
        changed = [name for name in fields if fields[name] != getattr(found.best, name)]
        changes = tiling_report.field_values(tiling, *changed)
        rows.append((f"No. {rank}", f"{cost.microseconds:.1f} us with {changes}"))

    figures = evaluation_document(best) | {
        "evaluated": found.evaluated,
        "default_microseconds": default,
        "next_best": next_best,
    }
    return figures, rows


def _describe_saved_file(path: Path) -> str:
    """Return the path, with whatever its name does not tell the user."""
    from ascendjax.io.tilings.file import TilingFormat, output_format

    file_format = output_format(path)
    if file_format is TilingFormat.KNOWLEDGE_BASE:
        return f"{path}. No NPU has loaded an entry that this project wrote."
    if file_format is TilingFormat.JSON and path.suffix.lower() != ".json":
        return f"{path}, as JSON"
    return str(path)


def _network_rows(network: "TunedNetwork") -> list[report.Row]:
    """Return a table with each layer's time before and after the search, and the totals."""
    rows: list[report.Row] = [
        ("Layer", f"{'default us':>12} {'searched us':>12}  cube  bottleneck")
    ]
    for tuned in network.layers:
        layer = tuned.layer
        cost = tuned.search.cost
        label = f"{layer.name} x {layer.calls}" if layer.calls > 1 else layer.name
        times = f"{tuned.default_microseconds:12.1f} {tuned.microseconds:12.1f}"
        rows.append((label, f"{times}  {cost.cube_utilisation:4.0%}  {cost.limit}"))
    totals = f"{network.default_microseconds:12.1f} {network.microseconds:12.1f}"
    rows.append(("Total", f"{totals}  on {network.soc.name}"))
    return rows
