"""The rows that describe a problem, a tiling and its buffer use."""

import contextlib
from collections.abc import Sequence

from rich.filesize import decimal

from ascendjax.cli.report import Row, verdict
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import NEEDS_OPERATOR, TilingCheck
from ascendjax.conv.tiling.problem_fields import problem_of
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import FIELD_BITS, TConv3DApiTiling
from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.document import tiling_document
from ascendjax.search.comparison import Priced
from ascendjax.search.cost import Estimate, busy_shares


def problem_figures(problem: Conv3DProblem) -> dict[str, object]:
    return vars(problem) | {"dtype": problem.dtype.name, "output_shape": problem.output_shape}


def problem_rows(problem: Conv3DProblem) -> list[Row]:
    shapes = (problem.input_shape, problem.weight_shape, problem.output_shape)
    steps = ((name, getattr(problem, name)) for name in ("stride", "padding", "dilation"))
    groups = f"  groups {problem.groups}" if problem.groups > 1 else ""
    return [
        ("Conv3D", "{} * {} -> {}".format(*map(_commas, shapes))),
        ("", "  ".join(f"{name} {_commas(sizes)}" for name, sizes in steps) + groups),
    ]


def tiling_rows(t: TConv3DApiTiling, setting: Setting) -> list[Row]:
    def fields(*names: str) -> str:
        return " ".join(f"{name}={getattr(t, name)}" for name in names)

    p, batch, cores = setting.mode, setting.batch, setting.soc.cube_cores
    (d, n, m), blocks = geometry.core_splits(t, p), geometry.core_blocks(t, p, batch)
    merged = f" x merged groups {geometry.merging(t, p).count}" if t.groups > 1 else ""
    parts = f"batch {batch}{merged} x Dout {d} x Cout {n} x M {m}"
    doubled = [buffer.name for buffer in geometry.Buffer if geometry.copies(t, buffer) == 2]
    bypass = " (weights bypass L1)" if geometry.bypasses_l1(t) else ""
    return [
        ("Tiling", fields("singleCoreDo", "singleCoreCo", "singleCoreM")),
        ("", fields("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1") + bypass),
        ("", fields("iterateMNOrder", "al1FullLoad", "bl1FullLoad", "biasFullLoadFlag")),
        ("", f"{fields('pBufferFlag')} (double-buffered: {', '.join(doubled) or 'none'})"),
        (
            "Cores",
            f"{blocks} blocks ({parts}) on {cores} cores",
        ),
        *(
            [("", " ".join(f"{k}={v}" for k, v in setting.split._asdict().items()))]
            if setting.split
            else []
        ),
        *[("Note", f"It {NEEDS_OPERATOR}.")] * bool(geometry.needs_operator(t, p)),
    ]


def buffer_figures(check: TilingCheck) -> dict[str, object]:
    used = check.buffers
    return {name: {"used": used[name], "capacity": size} for name, size in check.capacities.items()}


def buffer_rows(check: TilingCheck) -> list[Row]:
    used = check.buffers
    return [
        (
            "" if index else "Buffers",
            f"{name:<4}{used[name]:>7} of {size:>6} B {used[name] / size:>5.0%}",
        )
        for index, (name, size) in enumerate(check.capacities.items())
    ]


def _commas(sizes: tuple[int, ...]) -> str:
    return ",".join(map(str, sizes))


def judged_figures(check: TilingCheck, cost: Estimate | None) -> dict[str, object]:
    """A report that is also a tiling file."""
    return tiling_document(check.tiling, check.setting) | {
        "assumed": check.setting.assumed,
        "ok": bool(check.ok),
        "needs_operator": bool(check.needs_operator),
        "violations": [{"rule": rule, "message": text} for rule, text in check.violations],
        "buffers": buffer_figures(check),
        "estimate": cost
        and {
            "cycles": cost.cycles,
            "microseconds": cost.microseconds,
            "pipe_cycles": cost.pipe_cycles,
            "bottleneck": cost.bottleneck,
            "cube_utilisation": cost.cube_utilisation,
            "core_blocks": int(cost.core_blocks),
            "rounds": int(cost.rounds),
            "traffic": {path: round(amount) for path, amount in cost.traffic._asdict().items()},
        },
    }


def judged_rows(check: TilingCheck, cost: Estimate | None) -> list[Row]:
    t, setting, rows = check.tiling, check.setting, []
    with contextlib.suppress(AscendError):  # sizes that describe no convolution are listed below
        rows += problem_rows(problem_of(t, setting.batch, setting.dtype, setting.bias))
    rows.append(("Chip", setting.describe("batch", "dtype", "bias")))
    if cost is not None:
        rows += tiling_rows(t, setting)
    rows += buffer_rows(check)
    if cost is not None:
        moved = cost.traffic
        paths = {
            "GM>L1": moved.gm_to_l1,
            "L1>L0A": moved.l1_to_l0a,
            "L1>L0B": moved.l1_to_l0b,
            "GM>L0B": moved.gm_to_l0b,
            "L0C>GM": moved.l0c_to_gm,
        }
        rows += [
            (
                "Estimate",
                f"{cost.microseconds:.1f} us, cube utilisation {cost.cube_utilisation:.0%}",
            ),
            ("", f"bottleneck {cost.bottleneck}; busy: {busy_shares(cost)}"),
            (
                "",
                ", ".join(
                    f"{path} {decimal(round(float(size)))}" for path, size in paths.items() if size
                ),
            ),
        ]
    rows.append(("Verdict", verdict(bool(check.ok), "legal" if check.ok else "illegal")))
    return rows + [("", verdict(False, reason)) for reason in check.reasons()]


def side_by_side(priced: Sequence[Priced]) -> list[str]:
    """A column for each, with only those fields that differ."""
    columns = [
        {
            "": each.name,
            **{name: str(value) for name, value in vars(each.tiling).items()},
            "Chip": each.cost.setting.soc.name,
            "Time, us": f"{each.cost.microseconds:.1f}",
            "Bottleneck": str(each.cost.bottleneck),
            "Cube utilisation": f"{each.cost.cube_utilisation:.0%}",
            **{f"Reads of the {operand}": f"{times:.1f}" for operand, times in each.reads.items()},
            "Single buffers": " ".join(each.single_buffers) or "none",
            "Idle cores": f"{each.idle_cores:.3g}",
        }
        for each in priced
    ]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    rows = [row for row in rows if row[0] not in FIELD_BITS or len(set(row[1:])) > 1]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
