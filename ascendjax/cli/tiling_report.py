"""The rows that describe a problem, a tiling and its buffer use."""

from typing import Any

from ascendjax.cli.report import Row
from ascendjax.conv import geometry
from ascendjax.conv.check import TilingCheck
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import TConv3DApiTiling


def problem_figures(problem: Conv3DProblem) -> dict[str, Any]:
    return vars(problem) | {"dtype": problem.dtype.name, "output_shape": problem.output_shape}


def problem_rows(problem: Conv3DProblem) -> list[Row]:
    shapes = (problem.input_shape, problem.weight_shape, problem.output_shape)
    steps = ((name, getattr(problem, name)) for name in ("stride", "padding", "dilation"))
    return [
        ("Conv3D", "{} * {} -> {}".format(*map(_commas, shapes))),
        ("", "  ".join(f"{name} {_commas(sizes)}" for name, sizes in steps)),
    ]


def tiling_rows(t: TConv3DApiTiling, batch: int, cores: int) -> list[Row]:
    def fields(*names: str) -> str:
        return " ".join(f"{name}={getattr(t, name)}" for name in names)

    d, n, m = geometry.core_splits(t)
    doubled = [buffer.name for buffer in geometry.Buffer if geometry.copies(t, buffer) == 2]
    bypass = " (weights bypass L1)" if geometry.bypasses_l1(t) else ""
    return [
        ("Tiling", fields("singleCoreDo", "singleCoreCo", "singleCoreM")),
        ("", fields("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1") + bypass),
        ("", fields("iterateMNOrder", "al1FullLoad", "bl1FullLoad", "biasFullLoadFlag")),
        ("", f"{fields('pBufferFlag')} (double-buffered: {', '.join(doubled) or 'none'})"),
        (
            "Cores",
            f"{batch * d * n * m} blocks (batch {batch} x Dout {d} x Cout {n} x M {m}) on {cores} "
            "cores",
        ),
    ]


def buffer_figures(check: TilingCheck) -> dict[str, Any]:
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
