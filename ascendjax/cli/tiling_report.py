"""The rows that describe a problem, a tiling, its buffer use and its price.

This module imports JAX, so a command imports it only when it runs.
"""

import contextlib
from collections.abc import Sequence

from rich.filesize import decimal

from ascendjax.cli.report import Row, verdict
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import NEEDS_OPERATOR, TilingCheck
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import FIELD_BITS, TConv3DApiTiling, problem_of
from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.evaluation import Evaluation
from ascendjax.search.comparison import Priced
from ascendjax.search.cost import Estimate, busy_shares


def problem_figures(problem: Conv3DProblem) -> dict[str, object]:
    """Return a convolution as a JSON object."""
    return vars(problem) | {"dtype": problem.dtype.name, "output_shape": problem.output_shape}


def problem_rows(problem: Conv3DProblem) -> list[Row]:
    """Return the rows on a convolution's shapes, and on how its kernel moves."""
    operands = f"{_commas(problem.input_shape)} * {_commas(problem.weight_shape)}"
    parts = [
        f"stride {_commas(problem.stride)}",
        f"padding {_commas(problem.padding)}",
        f"dilation {_commas(problem.dilation)}",
    ]
    if problem.groups > 1:
        parts.append(f"groups {problem.groups}")
    return [("Conv3D", f"{operands} -> {_commas(problem.output_shape)}"), ("", "  ".join(parts))]


def _commas(sizes: tuple[int, ...]) -> str:
    return ",".join(map(str, sizes))


def field_values(tiling: TConv3DApiTiling, *names: str) -> str:
    """Return some fields of a tiling as text, such as "mL0=128 kL0=64"."""
    return " ".join(f"{name}={getattr(tiling, name)}" for name in names)


def tiling_rows(t: TConv3DApiTiling, setting: Setting) -> list[Row]:
    """Return the rows on a tiling's own fields, and on how it shares the work among the cores."""
    tiles = field_values(t, "mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1")
    if geometry.bypasses_l1(t):
        tiles += " (weights bypass L1)"
    doubled = [buffer.name for buffer in geometry.Buffer if geometry.copies(t, buffer) == 2]
    rows: list[Row] = [
        ("Tiling", field_values(t, "singleCoreDo", "singleCoreCo", "singleCoreM")),
        ("", tiles),
        ("", field_values(t, "iterateMNOrder", "al1FullLoad", "bl1FullLoad", "biasFullLoadFlag")),
        ("", f"pBufferFlag={t.pBufferFlag} (double-buffered: {', '.join(doubled) or 'none'})"),
        ("Cores", _describe_blocks(t, setting)),
    ]
    if setting.split is not None:
        chunks = [f"{name}={count}" for name, count in setting.split._asdict().items()]
        rows.append(("", " ".join(chunks)))
    if geometry.needs_operator(t, setting.mode):
        rows.append(("Note", f"It {NEEDS_OPERATOR}."))
    return rows


def _describe_blocks(tiling: TConv3DApiTiling, setting: Setting) -> str:
    """Say how many blocks a tiling makes, as a product over the axes that it cuts."""
    factors = [f"batch {setting.batch}"]
    if tiling.groups > 1:
        factors.append(f"merged groups {geometry.merging(tiling, setting.mode).count}")
    d_parts, n_parts, m_parts = geometry.core_splits(tiling, setting.mode)
    factors += [f"Dout {d_parts}", f"Cout {n_parts}", f"M {m_parts}"]
    blocks = geometry.core_blocks(tiling, setting.mode, setting.batch)
    return f"{blocks} blocks ({' x '.join(factors)}) on {setting.soc.cube_cores} cores"


def buffer_rows(check: TilingCheck) -> list[Row]:
    """Return a row for each buffer, on how much of it a tiling uses."""
    used = check.buffers
    rows: list[Row] = []
    for name, capacity in check.capacities.items():
        label = "" if rows else "Buffers"
        share = used[name] / capacity
        rows.append((label, f"{name:<4}{used[name]:>7} of {capacity:>6} B {share:>5.0%}"))
    return rows


def evaluation_rows(evaluation: Evaluation) -> list[Row]:
    """Return all the rows on a tiling: its problem, fields, buffers, price and verdict."""
    check = evaluation.check
    setting = check.setting
    rows = []
    # If the sizes describe no convolution, the verdict's reasons say so.
    with contextlib.suppress(AscendError):
        rows += problem_rows(problem_of(check.tiling, setting.batch, setting.dtype, setting.bias))
    rows.append(("Chip", setting.describe("batch", "dtype", "bias")))
    if evaluation.cost is None:
        rows += buffer_rows(check)
    else:
        rows += tiling_rows(check.tiling, setting)
        rows += buffer_rows(check)
        rows += _estimate_rows(evaluation.cost)
    rows.append(("Verdict", verdict(bool(check.ok), "legal" if check.ok else "illegal")))
    rows += [("", verdict(False, reason)) for reason in check.reasons()]
    return rows


def _estimate_rows(cost: Estimate) -> list[Row]:
    """Return the rows on a tiling's time, its pipes, and the bytes that take each path."""
    bytes_by_path = {
        "GM>L1": cost.traffic.gm_to_l1,
        "L1>L0A": cost.traffic.l1_to_l0a,
        "L1>L0B": cost.traffic.l1_to_l0b,
        "GM>L0B": cost.traffic.gm_to_l0b,
        "L0C>GM": cost.traffic.l0c_to_gm,
    }
    traffic = []
    for path, size in bytes_by_path.items():
        if size:
            traffic.append(f"{path} {decimal(round(float(size)))}")
    return [
        ("Estimate", f"{cost.microseconds:.1f} us, cube utilisation {cost.cube_utilisation:.0%}"),
        ("", f"bottleneck {cost.limit}; busy: {busy_shares(cost)}"),
        ("", ", ".join(traffic)),
    ]


def side_by_side(priced: Sequence[Priced]) -> list[str]:
    """Return the lines of a table with a column for each tiling. Equal fields are left out."""
    columns = [_comparison_column(each) for each in priced]
    rows = []
    for label in columns[0]:
        cells = [column[label] for column in columns]
        is_equal_field = label in FIELD_BITS and len(set(cells)) == 1
        if not is_equal_field:
            rows.append([label, *cells])

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return lines


def _comparison_column(priced: Priced) -> dict[str, str]:
    """Return the cells of one tiling's column, under the labels of their rows."""
    cost = priced.cost
    column = {"": priced.name}
    column |= {name: str(value) for name, value in vars(priced.tiling).items()}
    column["Chip"] = cost.setting.soc.name
    column["Time, us"] = f"{cost.microseconds:.1f}"
    column["Bottleneck"] = str(cost.limit)
    column["Cube utilisation"] = f"{cost.cube_utilisation:.0%}"
    for operand, times in priced.reads.items():
        column[f"Reads of the {operand}"] = f"{times:.1f}"
    column["Single buffers"] = " ".join(priced.single_buffers) or "none"
    column["Idle cores"] = f"{priced.idle_cores:.3g}"
    return column
