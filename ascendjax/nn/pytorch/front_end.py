"""The front end for PyTorch. `nn/front_ends.py` says what each of its three functions does."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.dlpack
import numpy as np
import torch
from torch.nn.modules import module as all_modules

from ascendjax.core.errors import AscendError
from ascendjax.nn.comparison import Comparison
from ascendjax.nn.kernels import Emulation
from ascendjax.nn.pytorch.calls import Call, Tensor, aten
from ascendjax.nn.pytorch.interception import Interception
from ascendjax.nn.sites import Role, Scope, Site

_COPIES = (aten.clone.default, aten._unsafe_view.default, aten._to_copy.default)
"""Like views, these compute no new values."""
_NARROW = (torch.float16, torch.bfloat16)


def sites(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Site]:
    listing = _Listing()
    with _leaving_no_trace():
        listing.run(fn, *_map_tensors(_own_copy, (args, dict(kwargs))))
    return listing.sites()


def emulated(
    emulation: Emulation, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Site]]:
    run = _Emulated(emulation)
    result = run.run(fn, args, kwargs)
    run.require_kept()
    rounds_all = emulation.scope is Scope.MODEL and emulation.rounds_gradients
    run.stay_for_the_backward_pass(list(_floats_in(result)), everywhere=rounds_all)
    return result, run.sites()


def compare(
    comparison: Comparison, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Site]:
    def outputs_of(run: Interception, copy: Callable[[Tensor], Tensor]) -> list[Tensor]:
        return list(_floats_in(run.run(fn, *_map_tensors(copy, (args, dict(kwargs))))))

    plain_run = _Plain(comparison)
    run = _Blamed(comparison, plain_run)
    with torch.inference_mode(False), torch.enable_grad():
        with _leaving_no_trace():
            plain = [_to_numpy(output) for output in outputs_of(plain_run, _own_copy)]
        plain_run.require_kept()
        # Blame needs a graph, even if the parameters are frozen and the inputs are tokens.
        with _leaving_no_trace(), all_modules.register_module_forward_hook(_start_a_graph):
            outputs = outputs_of(run, functools.partial(_own_copy, is_recorded=True))
            gradients = comparison.outputs(plain, list(map(_to_numpy, outputs)))
            if gradients is not None:
                run.pull_back(outputs, gradients)
    # The comparison knows each site as one object, which stands here once for each call.
    return list(plain_run.calls.elements())


class _Listing(Interception):
    """Runs as PyTorch would. An operator that has a meta tensor gets only such, and so is free."""

    def on_the_cube(self, site: Site, call: Call) -> Tensor:
        return call.native(*_all_meta_or_none((call.a, call.b, call.bias)))

    def other(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = _all_meta_or_none((args, kwargs))
        return operator(*args, **kwargs)


def _all_meta_or_none(tree: Any) -> Any:
    has_meta = any(getattr(leaf, "is_meta", False) for leaf in jax.tree.leaves(tree))
    return _map_tensors(lambda tensor: tensor.to("meta"), tree) if has_meta else tree


class _Emulated(Interception):
    """Runs with the chip's numerics."""

    def __init__(self, emulation: Emulation, earlier: Interception | None = None) -> None:
        super().__init__(earlier)
        self.emulation = emulation
        self._computed = weakref.WeakSet[Any]()
        """The storages of what this run has computed, which needs no further rounding."""

    def require_kept(self) -> None:
        layers = [site.layer for site in self.calls]
        self.emulation.require_kept_among([*layers, *self.names.modules.values()])

    def on_the_cube(self, site: Site, call: Call) -> Tensor:
        if not self.emulation.takes(site):
            return super().on_the_cube(site, call)
        out = self.on_the_chip(site, call).to(call.a.dtype)
        self._computed.add(out.untyped_storage())
        return out

    def on_the_chip(self, site: Site, call: Call) -> Tensor:
        """Compute a site as the chip would, or in float32 if it is kept."""
        if self.emulation.keeps(site.layer):
            return _in_float32(call)
        if site.role is Role.FORWARD:
            bias = None if call.bias is None else _to_jax(call.bias)
            operands = _to_jax(call.a), _to_jax(call.as_general(call.b))
            return torch.from_dlpack(self.emulation.compute(site, *operands, bias))

        def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
            return _to_jax(call.native(torch.from_dlpack(a), torch.from_dlpack(b), None))

        out = self.emulation.gradient(site, multiply, _to_jax(call.a), _to_jax(call.b))
        return torch.from_dlpack(out)

    def other(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        is_a_gradient_to_leave = self.is_in_backward and not self.emulation.rounds_gradients
        if self.emulation.scope is not Scope.MODEL or operator.is_view or is_a_gradient_to_leave:
            return operator(*args, **kwargs)
        if operator in _COPIES:
            out = operator(*args, **kwargs)
            if self._is_computed(args[0]):
                self._computed.add(out.untyped_storage())
            return out

        is_kept = self.emulation.keeps(self.names.running)
        if not is_kept:
            written = _written_arguments(operator, args)
            args = [
                each if place in written else _map_tensors(self._as_an_operand, each)
                for place, each in enumerate(args)
            ]
        result = operator(*args, **kwargs)
        # What follows the first result of a normalisation is its statistics, which stay wide.
        outputs = list(_floats_in(result))
        for out in outputs[:1] if "_norm." in str(operator) else outputs:
            if not is_kept:
                out.copy_(self._rounded(out))
            self._computed.add(out.untyped_storage())
        return result

    def _is_computed(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._computed

    def _as_an_operand(self, tensor: Tensor) -> Tensor:
        """Round a parameter or an input, as casting the model would have."""
        is_plain = tensor.is_floating_point() and tensor.ndim and tensor.layout == torch.strided
        return self._rounded(tensor) if is_plain and not self._is_computed(tensor) else tensor

    def _rounded(self, tensor: Tensor) -> Tensor:
        dtype = getattr(torch, self.emulation.mode.output_dtype.name)
        rounded = tensor.to(dtype)
        return (rounded.nan_to_num() if self.emulation.saturate else rounded).to(tensor.dtype)


def _written_arguments(operator: Any, args: Sequence[Any]) -> set[int]:
    """Return the places of the arguments that an operator changes."""
    # While it trains, this one updates its running statistics without declaring so.
    if operator is aten.native_batch_norm.default and args[5]:
        return {3, 4}
    aliases = enumerate(argument.alias_info for argument in operator._schema.arguments)
    return {place for place, alias in aliases if alias is not None and alias.is_write}


class _Plain(_Emulated):
    """Runs in float32, even a 16-bit model, and reports how the chip would differ at each site."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison.emulation)
        self._comparison = comparison

    def prepare(self, function: Any, args: Sequence[Any]) -> Sequence[Any]:
        # Some functions refuse our float32 beside a 16-bit weight. Those in place end with "_".
        dtypes = {each.dtype for each in args if isinstance(each, torch.Tensor)}
        is_mixed = torch.float32 in dtypes and not dtypes.isdisjoint(_NARROW)
        return _widened(args) if is_mixed and not function.__name__.endswith("_") else args

    def on_the_cube(self, site: Site, call: Call) -> Tensor:
        plain = call.native(*_widened((call.a, call.b, call.bias)))
        if self.emulation.takes(site):
            operands = [_to_numpy(call.a), _to_numpy(call.b)]
            on_the_chip = _to_numpy(self.on_the_chip(site, call))
            self._comparison.plain_call(site, operands, _to_numpy(plain), on_the_chip)
        return plain

    def other(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if operator.is_view or operator._schema.is_mutable:
            return operator(*args, **kwargs)
        return operator(*_widened(args), **_widened(kwargs))


class _Blamed(_Emulated):
    """Runs emulated, and keeps the error that each call adds."""

    def __init__(self, comparison: Comparison, earlier: Interception) -> None:
        super().__init__(comparison.emulation, earlier)
        self._comparison = comparison
        self._errors: dict[int, tuple[Site, Tensor]] = {}

    def on_the_cube(self, site: Site, call: Call) -> Tensor:
        out = super().on_the_cube(site, call)
        if self.emulation.takes(site):
            operands = [_to_numpy(call.a), _to_numpy(call.b)]
            self._comparison.emulated_call(site, operands, _to_numpy(out))
            if self.node_number is not None:
                self._errors[self.node_number] = (site, out.float() - _in_float32(call))
        return out

    def pull_back(self, outputs: list[Tensor], gradients: list[np.ndarray]) -> None:
        """Blame each site. No parameter's `.grad` is touched."""

        def report(site: Site, error: Tensor, incoming: Sequence[Tensor | None]) -> None:
            if incoming[0] is not None:
                self._comparison.add_blame(site, float((error * incoming[0]).sum()))

        leaves = []
        for number, node in self.nodes(outputs):
            if number in self._errors:
                node.register_prehook(functools.partial(report, *self._errors[number]))
            if hasattr(node, "variable"):
                leaves.append(node.variable)
        wrong = [
            (out, torch.as_tensor(gradient).to(out.dtype))
            for out, gradient in zip(outputs, gradients, strict=True)
            if gradient.any()
        ]
        if not leaves or not all(out.requires_grad for out, _ in wrong):
            self._comparison.why_no_blame = "autograd has not recorded how an output was computed"
            return
        roots, seeds = zip(*wrong, strict=True)
        try:
            torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
        except RuntimeError as error:
            reason = str(error).split(".")[0]
            self._comparison.why_no_blame = f"autograd cannot go backwards through it: {reason}"


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Restore the random numbers, and the buffers of each training module, such as a batch norm."""
    saved: dict[tuple[Any, str], tuple[Tensor, Tensor]] = {}

    def save(module: Any, args: object) -> None:
        if module.training:
            for name, buffer in module.named_buffers(recurse=False):
                saved.setdefault((module, name), (buffer, buffer.clone()))

    try:
        with torch.random.fork_rng([]), all_modules.register_module_forward_pre_hook(save):
            yield
    finally:
        for (module, name), (buffer, values) in saved.items():
            setattr(module, name, buffer)
            buffer.data.copy_(values)


def _own_copy(tensor: Tensor, is_recorded: bool = False) -> Tensor:
    """Copy an argument, which the function may then change in place."""
    needs_gradient = tensor.is_floating_point() and (is_recorded or tensor.requires_grad)
    return tensor.detach().clone().requires_grad_(needs_gradient).clone()


def _start_a_graph(module: Any, args: object, output: Any) -> Tensor | None:
    if isinstance(output, torch.Tensor) and not output.requires_grad and output.is_floating_point():
        return _own_copy(output, is_recorded=True)
    return None


def _in_float32(call: Call) -> Tensor:
    return call.native(*_map_tensors(torch.Tensor.float, (call.a, call.b, call.bias)))


def _widened(tree: Any) -> Any:
    """Turn the 16-bit tensors among some arguments, and those types, into float32."""

    def widen(leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype):
            return torch.float32 if leaf in _NARROW else leaf
        return leaf.float() if isinstance(leaf, torch.Tensor) and leaf.dtype in _NARROW else leaf

    return jax.tree.map(widen, tree)


def _map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    return jax.tree.map(lambda x: function(x) if isinstance(x, torch.Tensor) else x, tree)


def _floats_in(result: Any) -> Iterator[Tensor]:
    """Give the float tensors of a result, which may be nested in any usual container."""
    if isinstance(result, torch.Tensor):
        if result.is_floating_point() and result.layout == torch.strided:
            yield result
    elif isinstance(result, Mapping):
        yield from _floats_in(list(result.values()))
    elif isinstance(result, list | tuple):
        for part in result:
            yield from _floats_in(part)
    elif dataclasses.is_dataclass(result):
        yield from _floats_in(vars(result))


def _on_the_host(tensor: Tensor) -> Tensor:
    if tensor.device.type != "cpu":
        raise AscendError(f"a PyTorch tensor is on {tensor.device}; move the model to the CPU.")
    return tensor.detach().float()


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return np.asarray(_on_the_host(tensor).numpy())


def _to_jax(tensor: Tensor) -> jax.Array:
    """Share a float32 tensor's memory, if it lies in one piece."""
    return jax.dlpack.from_dlpack(_on_the_host(tensor).contiguous())
