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
        tiling: the tiling that was checked.
        problem: the layer that it was checked against, if any.
        setting: the chip, batch, dtype and bias that were used.
    """

    ok: jax.Array
    tiling: TConv3DApiTiling[Size]
    problem: Conv3DProblem | None
    setting: Setting

    @property
    def buffers(self) -> dict[str, Size]:
        """Return the bytes used of L1, L0A, L0B, L0C and BT, then L1's parts: AL1, BL1 and bias.

        They are exact for a static tiling. Arrays stop at 2**30.
        """
        tiling = as_bounded(self.tiling)
        used = geometry.occupancy(tiling, self.setting.mode, self.setting.bias_bytes)
        names = [*self.capacities, "AL1", "BL1", "bias"]
        return {name: getattr(used, name) for name in names}

    @property
    def capacities(self) -> dict[str, int]:
        """Return the chip's bytes of L1, L0A, L0B, L0C and BT."""
        return geometry.capacities(self.setting.soc)

    @property
    def violations(self) -> list[tuple[str, str]]:
        """Return a pair of a name and a message for each broken rule.

        The name is R1 to R7, "host", "api", "problem" or a buffer.
        """
        tiling = as_static("TilingCheck.violations", self.tiling)
        return rules.violations(tiling, rules.all_rules(tiling, self.problem, self.setting))

    @property
    def needs_operator(self) -> Truth:
        """Say whether only the operator can run it, as the API takes 16-bit data in one group."""
        return geometry.needs_operator(self.tiling, self.setting.mode)

    @property
    def _is_batch(self) -> bool:
        return self.ok.ndim > 0

    def __bool__(self) -> bool:
        return bool(self.ok)

    def __repr__(self) -> str:
        if not is_concrete(self.ok, *vars(self.tiling).values()):
            return "<TilingCheck: traced>"
        if self._is_batch or self.ok:
            return f"<TilingCheck: {self._headline()}>"
        first, *others = self.reasons()
        more = f" (and {len(others)} more)" if others else ""
        return f"<TilingCheck: {self._headline()} {first}{more}>"

    def _headline(self) -> str:
        """Return the verdict in one sentence."""
        setting = self.setting.describe("dtype", "bias")
        if self._is_batch:
            return f"{np.count_nonzero(self.ok)} of {self.ok.size} tilings are legal on {setting}."
        verdict = "legal" if self.ok else "illegal"
        return f"The tiling is {verdict} on {setting}."

    def explain(self) -> str:
        """Put the verdict in words.

        Returns:
            The verdict, every broken rule with its remedy, and the buffer use. For a batch, the
            count and the first few illegal tilings.
        """
        lines = [self._headline()]
        if self._is_batch:
            illegal = np.argwhere(~np.asarray(self.ok))
            for index in illegal[:_EXPLAINED_PER_BATCH].tolist():
                lines += [f"  {index} {reason}" for reason in self[tuple(index)].reasons()]
            return "\n".join(lines)

        lines += [f"  {reason}" for reason in self.reasons()]
        if self.needs_operator:
            lines.append(f"It {NEEDS_OPERATOR}.")
        used = self.buffers
        uses = [f"{name} {int(used[name])} of {size} B" for name, size in self.capacities.items()]
        lines.append(f"Buffers: {', '.join(uses)}.")
        return "\n".join(lines)

    def reasons(self) -> list[str]:
        """Say why the tiling is illegal.

        Returns:
            One line for each of `violations`.
        """
        lines = []
        for rule, message in self.violations:
            # The message about a buffer names that buffer itself.
            is_about_a_buffer = rule in self.capacities
            lines.append(message if is_about_a_buffer else f"{rule}: {message}")
        return lines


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
        tiling: a static tiling, a traced one or a batch.
        problem: the layer that it should describe.
        soc: the chip, whose buffers it must fit.
        dtype: the data's type, which the struct does not hold. The default is the problem's, or
            else float16.
        bias: whether the layer has a bias. The default is the problem's, or else False.
        hf32: whether float32 runs as HF32. The default is the problem's, or else False.
        strict: also hold it to the API's limits: 16-bit data, in one group.

    Returns:
        The verdict as `.ok`, with `.explain()`, `.violations` and `.buffers`.

    >>> import dataclasses, ascendjax as aj
    >>> tiling = aj.get_tiling(aj.Conv3DProblem((1, 256, 1, 4, 4), (256, 256, 1, 1, 1)))
    >>> big = dict(kL0=256, kAL1=256, kBL1=256, nL0=256, nBL1=256, pBufferFlag=0)
    >>> check_tiling(dataclasses.replace(tiling, **big)).reasons()
    ['L0B needs 131072 B of 65536; halve kL0 or nL0']
    """
    setting = resolve_setting(
        "check_tiling", problem, soc, dtype=dtype, bias=bias, hf32=hf32, strict=strict
    )
    return check_in(setting, require_tiling("check_tiling", tiling), problem)


def check_in(
    setting: Setting, tiling: Tiling[Size], problem: Conv3DProblem | None = None
) -> TilingCheck[Size]:
    """Do what `check_tiling` does, in a setting that is already resolved."""
    every_rule = rules.all_rules(as_bounded(tiling), problem, setting)
    ok = all_of(*(rule.holds for rule in every_rule))
    return TilingCheck(ok=jnp.asarray(ok), tiling=tiling, problem=problem, setting=setting)


def runnable(api: str, tiling: Tiling[Size], mode: CubeMode, strict: bool = False) -> Tiling:
    """Return the tiling in Python ints, or refuse it if it breaks one of R1 to R7.

    With `strict`, also refuse a convolution that only the operator can run.
    """
    t = as_static(api, tiling)
    broken = rules.violations(t, rules.structure_rules(t, mode))
    if broken:
        reasons = "; ".join(f"{rule}: {message}" for rule, message in broken)
        raise AscendError(f"{api}: the tiling breaks {reasons}.")
    if strict:
        reasons = rules.describe_violations(t, rules.api_rules(t, mode))
        if reasons:
            raise AscendError(f"{api}: {reasons}.")
    return t


def require_same_problem(api: str, t: Tiling, problem: Conv3DProblem) -> None:
    """Refuse a static tiling that describes another layer than `problem`."""
    differences = rules.describe_violations(t, rules.problem_rules(t, problem))
    if differences:
        raise AscendError(
            f"{api}: the tiling is for another convolution: {differences}. Give its shapes, "
            "stride, padding and dilation."
        )
