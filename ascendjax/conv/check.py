"""check_tiling: is a tiling legal on a chip, and if not, why."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv import geometry
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.rules import all_rules, complaints
from ascendjax.conv.setting import Setting, resolve_setting
from ascendjax.conv.tiling import TConv3DApiTiling, as_bounded, as_static, require_tiling
from ascendjax.core.arith import Size, all_of
from ascendjax.core.chips import SocLike

_EXPLAINED_PER_BATCH = 5


class TilingCheck(eqx.Module):
    """The verdict on one tiling, or on a batch of them; `check[i]` picks one out."""

    ok: jax.Array
    tiling: TConv3DApiTiling
    problem: Conv3DProblem | None
    setting: Setting

    @property
    def buffers(self) -> dict[str, Size]:
        """Bytes used of L1, L0A, L0B, L0C and BT, then L1's parts: AL1, BL1 and bias.

        Exact for a static tiling. Arrays stop at 2**30.
        """
        used = geometry.occupancy(as_bounded(self.tiling), self.setting.bias_bytes)
        return {name: getattr(used, name) for name in (*self.capacities, "AL1", "BL1", "bias")}

    @property
    def capacities(self) -> dict[str, int]:
        return geometry.capacities(self.setting.soc)

    @property
    def violations(self) -> list[tuple[str, str]]:
        """(rule, message) pairs. A rule is R1 to R7, "host", "problem" or a buffer's name."""
        tiling = as_static("TilingCheck.violations", self.tiling)
        return complaints(tiling, all_rules(tiling, self.problem, self.setting))

    def __getitem__(self, index: Any) -> "TilingCheck":
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, self.ok.shape)[index], self)

    def __bool__(self) -> bool:
        return bool(self.ok)

    def explain(self) -> str:
        """The verdict, every broken rule with its remedy, and the buffer use."""
        where = self.setting.describe("dtype", "bias")
        if self.ok.ndim:
            illegal = np.argwhere(~np.asarray(self.ok))
            lines = [
                f"{self.ok.size - len(illegal)} of {self.ok.size} tilings are legal on {where}."
            ]
            for index in illegal[:_EXPLAINED_PER_BATCH].tolist():
                lines += [f"  {index} {line}" for line in self[tuple(index)].reasons()]
            return "\n".join(lines)
        used = (f"{k} {int(self.buffers[k])} of {size} B" for k, size in self.capacities.items())
        lines = [f"The tiling is {'legal' if self.ok else 'illegal'} on {where}."]
        lines += [f"  {line}" for line in self.reasons()]
        return "\n".join([*lines, f"Buffers: {', '.join(used)}."])

    def reasons(self) -> list[str]:
        """One line for each of `violations`."""
        return [
            text if text.startswith(rule) else f"{rule}: {text}" for rule, text in self.violations
        ]


def check_tiling(
    tiling: TConv3DApiTiling,
    problem: Conv3DProblem | None = None,
    *,
    soc: SocLike = "A2",
    dtype: Any = None,
    bias: bool | None = None,
) -> TilingCheck:
    """Check rules R1 to R7, the host's limits, the five buffers, and agreement with `problem`.

    An illegal tiling raises nothing, so a batch survives it. The struct holds no dtype or bias;
    they come from `problem` or the keywords, else float16 and no bias.

    >>> import dataclasses, ascendjax as aj
    >>> tiling = aj.get_tiling(aj.Conv3DProblem((1, 256, 1, 4, 4), (256, 256, 1, 1, 1)))
    >>> big = dict(kL0=256, kAL1=256, kBL1=256, nL0=256, nBL1=256, pBufferFlag=0)
    >>> check_tiling(dataclasses.replace(tiling, **big)).reasons()
    ['L0B needs 131072 B of 65536; halve kL0 or nL0']
    """
    setting = resolve_setting("check_tiling", problem, soc, dtype=dtype, bias=bias)
    return check_in(setting, require_tiling("check_tiling", tiling), problem)


def check_in(
    setting: Setting, tiling: TConv3DApiTiling, problem: Conv3DProblem | None = None
) -> TilingCheck:
    ok = all_of(*(rule.holds for rule in all_rules(as_bounded(tiling), problem, setting)))
    return TilingCheck(jnp.asarray(ok), tiling, problem, setting)
