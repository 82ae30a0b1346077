"""Put Ascend numerics into an existing model."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
import jax

from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError
from ascendjax.layout.formats import DataFormat
from ascendjax.nn.conv import Conv3d

Model = TypeVar("Model")
"""Any pytree that holds layers."""

_CONVOLUTIONS = (eqx.nn.Conv, eqx.nn.ConvTranspose, Conv3d)
_ARGUMENTS = (
    *("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation"),
    *("groups", "use_bias", "padding_mode"),
)


class Swapped(NamedTuple, Generic[Model]):
    """What `swap_convolutions` gives.

    Attributes:
        model: the new model.
        left: the reason for each convolution that stays as it was, by its path.
    """

    model: Model
    left: dict[str, str]


def swap_convolutions(
    model: Model,
    *,
    compute_dtype: DTypeLike = "float16",
    soc: SocLike = "A2",
    hf32: bool = False,
    saturate: bool = False,
    backward: str = "float32",
) -> Swapped[Model]:
    """Replace every `eqx.nn.Conv3d` that the chip can run by a `Conv3d` with the same parameters.

    A `Conv3d` that is already there gets the new settings. For other models, see `emulate`.

    Args:
        model: an Equinox module, or any pytree of them.
        compute_dtype: float16, bfloat16 or float32.
        soc: the chip for which the layers pick their tilings.
        hf32: with float32, round the operands to 11 mantissa bits.
        saturate, backward: as for `Conv3d`.

    Returns:
        The new `.model`, and the reason for each convolution that was `.left`.

    >>> layers = [eqx.nn.Conv(axes, 4, 4, 3, key=jax.random.key(0)) for axes in (3, 2)]
    >>> model, left = swap_convolutions(eqx.nn.Sequential(layers))
    >>> left
    {'layers[1]': 'it is 2-D; aj.nn.emulate takes those.'}
    """
    build = functools.partial(
        Conv3d,
        key=jax.random.key(0),
        compute_dtype=compute_dtype,
        soc=soc,
        hf32=hf32,
        saturate=saturate,
        backward=backward,
    )
    # Bad options are the caller's mistake, and no reason to leave a layer.
    eqx.filter_eval_shape(lambda: build(1, 1, 1))
    left, seen = {}, []

    def swap(path: str, layer: object) -> object:
        seen.append(path)
        try:
            return _swapped(layer, build)
        except AscendError as error:
            left[path] = str(error).split(": ", 1)[-1]
            return layer

    swapped = map_convolutions(swap, model)
    if not seen:
        warnings.warn(
            "the model's pytree holds no convolution of Equinox's. For a Flax model, or a function "
            "that hides its layers, use aj.nn.emulate.",
            stacklevel=2,
        )
    return Swapped(swapped, left)


def restore_convolutions(model: Model) -> Model:
    """Undo `swap_convolutions`.

    Args:
        model: an Equinox module, or any pytree of them.

    Returns:
        The model with an `eqx.nn.Conv3d` for each `Conv3d`, with the parameters as they are now.
    """

    def restore(path: str, layer: object) -> object:
        if type(layer) is not Conv3d:
            return layer
        if layer.data_format is not DataFormat.NCDHW:
            raise AscendError(f"restore_convolutions: {path} takes NDC1HWC0, which Equinox cannot.")
        return _with_parameters_of(layer, functools.partial(eqx.nn.Conv3d, key=jax.random.key(0)))

    return map_convolutions(restore, model)


def _holds_layers(tree: object) -> bool:
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, _CONVOLUTIONS))
    return any(isinstance(leaf, _CONVOLUTIONS) for leaf in leaves)


def map_convolutions(change: Callable[[str, object], object], model: Model) -> Model:
    """The model with `change(path, layer)` in place of each convolution, ours or Equinox's.

    A `filter_jit` wrapper that hides any counts as one.
    """

    def is_convolution(node: object) -> bool:
        if isinstance(node, eqx.Module) and (wrapped := getattr(node, "__wrapped__", None)):
            return _holds_layers(wrapped) and not _holds_layers(node)
        return isinstance(node, _CONVOLUTIONS)

    def visit(keys: jax.tree_util.KeyPath, node: object) -> object:
        path = jax.tree_util.keystr(keys).removeprefix(".") or "model"
        return change(path, node) if is_convolution(node) else node

    return jax.tree_util.tree_map_with_path(visit, model, is_leaf=is_convolution)


def _swapped(layer: object, build: Callable[..., Conv3d]) -> Conv3d:
    if not isinstance(layer, _CONVOLUTIONS):
        raise AscendError("filter_jit hides the layers inside it; wrap them afterwards.")
    if isinstance(layer, eqx.nn.ConvTranspose):
        raise AscendError("transposed convolutions have no layer here; aj.nn.emulate takes them.")
    if layer.num_spatial_dims != 3:
        raise AscendError(f"it is {layer.num_spatial_dims}-D; aj.nn.emulate takes those.")
    if type(layer) not in (eqx.nn.Conv, eqx.nn.Conv3d, Conv3d):
        raise AscendError(f"{type(layer).__name__} is a subclass, whose own code would be lost.")
    if isinstance(layer, Conv3d):
        build = functools.partial(build, tiling=layer.tiling, data_format=layer.data_format)
    return _with_parameters_of(layer, build)


def _with_parameters_of(layer: eqx.nn.Conv | Conv3d, build: Callable[..., Model]) -> Model:
    hollow = eqx.filter_eval_shape(lambda: build(*(getattr(layer, name) for name in _ARGUMENTS)))
    parameters = layer.weight, layer.bias
    return eqx.tree_at(
        lambda c: (c.weight, c.bias), hollow, parameters, is_leaf=lambda v: v is None
    )
