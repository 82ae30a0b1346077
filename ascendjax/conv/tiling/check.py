"""check_tiling: is a tiling legal on a chip, and if not, why."""

from __future__ import annotations

from typing import Generic

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry, rules
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import (
    TConv3DApiTiling,
    Tiling,
    as_bounded,
    as_static,
    require_tiling,
)
from ascendjax.core.arith import Size, Truth, all_of
from ascendjax.core.batches import Batched, is_concrete
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import CubeMode

_EXPLAINED_PER_BATCH = 5
NEEDS_OPERATOR = "needs the Conv3DV2 operator, as the API takes only 16-bit data in one group"


class TilingCheck(Batched, eqx.Module, Generic[Size]):
    """The verdict on one tiling, or on a batch of them, which can be indexed and looped over.

    Attributes:
        ok: whether the tiling is legal, as an array.
        tiling: the one that was checked.
        problem: the one that it was checked against, if any.
        setting: the chip, batch, dtype and bias that were used.
    """

    ok: jax.Array
    tiling: TConv3DApiTiling[Size]
    problem: Conv3DProblem | None
    setting: Setting

    @property
    def buffers(self) -> dict[str, Size]:
        """Bytes used of L1, L0A, L0B, L0C and BT, then L1's parts: AL1, BL1 and bias.

        Exact for a static tiling. Arrays stop at 2**30.
        """
        setting = self.setting
        used = geometry.occupancy(as_bounded(self.tiling), setting.mode, setting.bias_bytes)
        return {name: getattr(used, name) for name in (*self.capacities, "AL1", "BL1", "bias")}

    @property
    def capacities(self) -> dict[str, int]:
        """The chip's bytes of L1, L0A, L0B, L0C and BT."""
        return geometry.capacities(self.setting.soc)

    @property
    def violations(self) -> list[tuple[str, str]]:
        """(rule, message) pairs. A rule is R1 to R7, "host", "api", "problem" or a buffer."""
        tiling = as_static("TilingCheck.violations", self.tiling)
        return rules.complaints(tiling, rules.all_rules(tiling, self.problem, self.setting))

    @property
    def needs_operator(self) -> Truth:
        """Whether only the operator can run it, as the API takes 16-bit data in one group."""
        return geometry.needs_operator(self.tiling, self.setting.mode)

    def __bool__(self) -> bool:
        return bool(self.ok)

    def __repr__(self) -> str:
        if not is_concrete(self.ok, *vars(self.tiling).values()):
            return "<TilingCheck: traced>"
        if self.ok.ndim or self.ok:
            return f"<TilingCheck: {self._headline()}>"
        first, *others = self.reasons()
        more = f" (and {len(others)} more)" if others else ""
        return f"<TilingCheck: {self._headline()} {first}{more}>"

    def _headline(self) -> str:
        where = self.setting.describe("dtype", "bias")
        if self.ok.ndim:
            return f"{np.count_nonzero(self.ok)} of {self.ok.size} tilings are legal on {where}."
        return f"The tiling is {'legal' if self.ok else 'illegal'} on {where}."

    def explain(self) -> str:
        """Put the verdict in words.

        Returns:
            The verdict, every broken rule with its remedy, and the buffer use. For a batch, the
            count and the first few illegal tilings.
        """
        lines: list[str] = [self._headline()]
        if self.ok.ndim:
            illegal = np.argwhere(~np.asarray(self.ok))
            for index in illegal[:_EXPLAINED_PER_BATCH].tolist():
                lines += [f"  {index} {line}" for line in self[tuple(index)].reasons()]
            return "\n".join(lines)
        used = (f"{k} {int(self.buffers[k])} of {size} B" for k, size in self.capacities.items())
        lines += [f"  {line}" for line in self.reasons()]
        if self.needs_operator:
            lines.append(f"It {NEEDS_OPERATOR}.")
        return "\n".join([*lines, f"Buffers: {', '.join(used)}."])

    def reasons(self) -> list[str]:
        """Say why the tiling is illegal.

        Returns:
            One line for each of `violations`.
        """
        return [
            text if text.startswith(rule) else f"{rule}: {text}" for rule, text in self.violations
        ]


def check_tiling(
    tiling: TConv3DApiTiling[Size],
    problem: Conv3DProblem | None = None,
    *,
    soc: SocLike = "A2",
    dtype: DTypeLike | None = None,
    bias: bool | None = None,
    hf32: bool | None = None,
    strict: bool = False,
) -> TilingCheck[Size]:
    """Check rules R1 to R7, the host's limits, the five buffers, and agreement with `problem`.

    An illegal tiling raises nothing, so a batch survives it.

    Args:
        tiling: static, traced or a batch.
        problem: the layer that it should describe.
        soc: the chip, whose buffers it must fit.
        dtype: the data's type, which the struct does not hold. By default the problem's, else
            float16.
        bias: whether there is one. By default as in the problem, else not.
        hf32: whether float32 runs as HF32; likewise.
        strict: also hold it to the API's limits: 16-bit data, in one group.

    Returns:
        The verdict as `.ok`, with `.explain()`, `.violations` and `.buffers`.

    >>> import dataclasses, ascendjax as aj
    >>> tiling = aj.get_tiling(aj.Conv3DProblem((1, 256, 1, 4, 4), (256, 256, 1, 1, 1)))
    >>> big = dict(kL0=256, kAL1=256, kBL1=256, nL0=256, nBL1=256, pBufferFlag=0)
    >>> check_tiling(dataclasses.replace(tiling, **big)).reasons()
    ['L0B needs 131072 B of 65536; halve kL0 or nL0']
    """
    setting = resolve_setting("check_tiling", problem, soc, None, dtype, bias, hf32, strict)
    return check_in(setting, require_tiling("check_tiling", tiling), problem)


def check_in(
    setting: Setting, tiling: Tiling[Size], problem: Conv3DProblem | None = None
) -> TilingCheck[Size]:
    ok = all_of(*(rule.holds for rule in rules.all_rules(as_bounded(tiling), problem, setting)))
    return TilingCheck(jnp.asarray(ok), tiling, problem, setting)


def runnable(api: str, tiling: Tiling[Size], precision: CubeMode, strict: bool = False) -> Tiling:
    """The tiling in Python ints, unless it breaks one of R1 to R7."""
    t = as_static(api, tiling)
    if broken := rules.complaints(t, rules.structure_rules(t, precision)):
        reasons = "; ".join(f"{rule}: {text}" for rule, text in broken)
        raise AscendError(f"{api}: the tiling breaks {reasons}.")
    if strict and (reasons := rules.joined_complaints(t, rules.api_rules(t, precision))):
        raise AscendError(f"{api}: {reasons}.")
    return t


def require_same_problem(api: str, t: Tiling, problem: Conv3DProblem) -> None:
    if differences := rules.joined_complaints(t, rules.problem_rules(t, problem)):
        raise AscendError(
            f"{api}: the tiling is for another convolution: {differences}. Give its shapes, "
            "stride, padding and dilation."
        )
