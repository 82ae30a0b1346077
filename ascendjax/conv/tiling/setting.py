"""What the struct does not hold: the chip, the batch, the dtype and the bias."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.core.args import as_flag, as_int
from ascendjax.core.chips import CalibratedSoc, Soc, SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import products_with, require_dtype
from ascendjax.cube.mode import FLOAT16, CubeMode, cube_mode

_REPORTED_IF_ASSUMED = ("batch", "dtype", "bias")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Setting:
    """Everything beside the struct that it takes to check or to price a tiling."""

    soc: Soc
    batch: int = 1
    dtype: np.dtype = FLOAT16.operand_dtype
    bias: bool = False
    assumed: tuple[str, ...] = ()
    """The names of those of batch, dtype and bias that nobody gave."""
    hf32: bool = False
    strict: bool = False
    """Whether only what the API takes is legal, and not all that the operator does."""
    split: CoreSplit | None = None
    """The operator's split, if it is known. Otherwise blocks are dealt to the cores in turn."""

    @property
    def mode(self) -> CubeMode:
        """Return the mode in which the chip's cube runs this type."""
        return cube_mode("Conv3D", self.soc, self.dtype, self.hf32)

    @property
    def precision(self) -> CubeMode:
        """Return `mode`, which users of `TilingCheck.setting` know under this name."""
        return self.mode

    @property
    def bias_bytes(self) -> int:
        """Return the size of one bias element, or 0 if there is no bias."""
        return self.mode.bias_dtype.itemsize if self.bias else 0

    def describe(self, *names: str) -> str:
        """Name the chip, and those of "batch", "dtype" and "bias" that are in `names`.

        An example is "Ascend910B1, float16, no bias (bias assumed)".
        """
        chip = self.soc.name
        if isinstance(self.soc, CalibratedSoc):
            chip += " as calibrated"
        words = {
            "batch": f"batch {self.batch}",
            "dtype": self.mode.name,
            "bias": f"{self.mode.bias_dtype} bias" if self.bias else "no bias",
        }
        text = ", ".join([chip] + [words[name] for name in names])
        assumed = [name for name in names if name in self.assumed]
        if assumed:
            text += f" ({listed(assumed)} assumed)"
        return text


def resolve_setting(
    api: str,
    problem: Conv3DProblem | None,
    soc: SocLike,
    batch: int | None = None,
    dtype: DTypeLike | None = None,
    bias: bool | None = None,
    hf32: bool | None = None,
    strict: bool = False,
) -> Setting:
    """Take each part from its keyword or the problem, or else assume batch 1, float16 and no bias.

    A keyword that contradicts the problem is refused, and so is a type that the chip lacks.
    """
    known: dict[str, Any] = {}
    if batch is not None:
        known["batch"] = as_int(batch, f"{api}: batch", low=1)
    if dtype is not None:
        known["dtype"] = as_dtype(dtype, f"{api}: dtype")
    if bias is not None:
        known["bias"] = as_flag(bias, f"{api}: bias")
    if hf32 is not None:
        known["hf32"] = as_flag(hf32, f"{api}: hf32")
    if problem is not None:
        require_problem(api, problem)
        for name in ("batch", "dtype", "bias", "hf32"):
            value = getattr(problem, name)
            if name in known and known[name] != value:
                raise AscendError(
                    f"{api}: {name}={known[name]} contradicts the problem's {value}; drop one."
                )
            known[name] = value

    assumed = tuple(name for name in _REPORTED_IF_ASSUMED if name not in known)
    setting = Setting(get_soc(soc), **known, assumed=assumed, strict=bool(strict))
    product = setting.soc.product
    if product.has_unmodelled_conv3d and not product.conv3d:
        raise AscendError(
            f"{api}: Conv3D: not available on {product.name}; it is on "
            f"{products_with(lambda line: line.conv3d)}. That chip's own is not modelled."
        )
    # The look-up refuses a type that has no mode, and HF32 for any type but float32.
    cube_mode(f"{api}: Conv3D", setting.soc, setting.dtype)
    require_dtype(f"{api}: Conv3D", product, setting.dtype, lambda line: line.conv3d)
    cube_mode(api, setting.soc, setting.dtype, setting.hf32)
    return setting
