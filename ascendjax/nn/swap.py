"""Put Ascend numerics into an existing model."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax

from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError
from ascendjax.layout.formats import DataFormat
from ascendjax.nn.conv import Conv3d, layer_problem, smallest_volume, why_not_padding_mode
from ascendjax.nn.kernels import why_no_tiling

Model = TypeVar("Model")
"""Any pytree that holds layers."""

_CONVOLUTIONS = (eqx.nn.Conv, eqx.nn.ConvTranspose, Conv3d)
_SHARED_ARGUMENTS = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "use_bias",
    "padding_mode",
)
"""Our layer and Equinox's both take these, and keep them under the same names."""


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
    example = eqx.filter_eval_shape(lambda: build(in_channels=1, out_channels=1, kernel_size=1))
    left = {}
    found = []

    def swap(path: str, layer: Any) -> object:
        found.append(path)
        try:
            reason = _reason_to_leave(layer, example)
            if not reason:
                return _swap_layer(layer, build)
        except AscendError as error:
            reason = str(error)
        left[path] = reason
        return layer

    swapped = _map_convolutions(swap, model)
    if not found:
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
        return _rebuild(layer, functools.partial(eqx.nn.Conv3d, key=jax.random.key(0)))

    return _map_convolutions(restore, model)


def _map_convolutions(change: Callable[[str, Any], object], model: Model) -> Model:
    """Return the model with `change(path, layer)` in place of each convolution."""

    def visit(keys: jax.tree_util.KeyPath, node: object) -> object:
        if not _is_convolution(node):
            return node
        path = jax.tree_util.keystr(keys).removeprefix(".")
        return change(path or "model", node)

    return jax.tree_util.tree_map_with_path(visit, model, is_leaf=_is_convolution)


def _is_convolution(node: object) -> bool:
    """Say whether a node is a convolution, or a `filter_jit` wrapper that hides some."""
    wrapped = getattr(node, "__wrapped__", None) if isinstance(node, eqx.Module) else None
    if wrapped:
        return _holds_convolutions(wrapped) and not _holds_convolutions(node)
    return isinstance(node, _CONVOLUTIONS)


def _holds_convolutions(tree: object) -> bool:
    """Say whether a walk over the pytree finds any convolution, ours or Equinox's."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, _CONVOLUTIONS))
    return any(isinstance(leaf, _CONVOLUTIONS) for leaf in leaves)


def _reason_to_leave(layer: object, example: Conv3d) -> str:
    """Say why a layer cannot get the settings of `example`. The text is empty if it can."""
    if not isinstance(layer, _CONVOLUTIONS):
        return "filter_jit hides the layers inside it; wrap them afterwards."
    if isinstance(layer, eqx.nn.ConvTranspose):
        return "transposed convolutions have no layer here; aj.nn.emulate takes them."
    if layer.num_spatial_dims != 3:
        return f"it is {layer.num_spatial_dims}-D; aj.nn.emulate takes those."
    if type(layer) not in (eqx.nn.Conv, eqx.nn.Conv3d, Conv3d):
        return f"{type(layer).__name__} is a subclass, whose own code would be lost."
    padding_reason = why_not_padding_mode(layer.padding_mode)
    if padding_reason:
        return padding_reason
    if isinstance(layer, Conv3d) and layer.tiling is not None:
        return ""
    problem = layer_problem(layer, smallest_volume(layer), example.compute_dtype, example.hf32)
    return why_no_tiling(problem, example.soc)


def _swap_layer(layer: eqx.nn.Conv | Conv3d, build: Callable[..., Conv3d]) -> Conv3d:
    """Make our layer from Equinox's, or from one of ours, which keeps its tiling and format."""
    if isinstance(layer, Conv3d):
        build = functools.partial(build, tiling=layer.tiling, data_format=layer.data_format)
    return _rebuild(layer, build)


def _rebuild(layer: eqx.nn.Conv | Conv3d, build: Callable[..., Model]) -> Model:
    """Build another kind of layer with this one's arguments, and give it this one's parameters."""
    arguments = {name: getattr(layer, name) for name in _SHARED_ARGUMENTS}
    # Only shapes are made, because the parameters are replaced at once.
    empty = eqx.filter_eval_shape(lambda: build(**arguments))
    return eqx.tree_at(
        lambda new: (new.weight, new.bias),
        empty,
        (layer.weight, layer.bias),
        is_leaf=lambda node: node is None,
    )
