"""Running a PyTorch function with its operators handed to us.

A dispatch mode sees each operator after autograd has recorded it. So PyTorch's own graph is built,
and only the values are ours. A graph's *node* is known by its sequence number, for which PyTorch
has no public name; every use of that is in this file.
"""

import collections
import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ascendjax.nn.pytorch.calls import Call, Tensor, run_operator
from ascendjax.nn.pytorch.names import Names, source_line
from ascendjax.nn.sites import Role, Site


class _Unfused(TorchFunctionMode):
    """Any such mode turns off the fused transformer layer. This one turns off fused RNNs too."""

    def __init__(self, prepare: Callable[[Any, Sequence[Any]], Sequence[Any]]) -> None:
        super().__init__()
        self._prepare = prepare

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args = self._prepare(function, args)
        if function is not torch.lstm:
            return function(*args, **(kwargs or {}))
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None):
            return function(*args, **(kwargs or {}))


class Interception(TorchDispatchMode):
    """Finds the sites of a run. A subclass says how to compute them, and the other operators."""

    def __init__(self, earlier: "Interception | None" = None) -> None:
        """A second run of a function takes the first as `earlier`, and so finds the same sites."""
        super().__init__()
        self.names = Names()
        self._sites: dict[object, Site] = {} if earlier is None else earlier._sites
        self.calls = collections.Counter[Site]()
        self._forward: dict[int, tuple[Site, list[weakref.ref[Any]]]] = {}
        """By its node's number, each site with the storages of its two operands."""
        self._first_node = 0
        self.node_number: int | None = None
        """That of the site which is being computed, if autograd has recorded it."""

    def prepare(self, function: Any, args: Sequence[Any]) -> Sequence[Any]:
        """Give the arguments of one of PyTorch's functions, before it has checked them."""
        return args

    def on_the_cube(self, site: Site, call: Call) -> Tensor:
        return call.native(call.a, call.b, call.bias)

    def other(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def run(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a function. Its attention is decomposed, so that the products show."""
        owner = getattr(fn, "__self__", fn)
        if isinstance(owner, torch.nn.Module):
            self.names.add(owner)
        self._first_node = torch.autograd._get_sequence_nr()
        with self.names.following(), sdpa_kernel(SDPBackend.MATH), _Unfused(self.prepare), self:
            return fn(*args, **kwargs)

    def sites(self) -> list[Site]:
        """List the sites that ran, each with the number of its calls."""
        return [dataclasses.replace(site, repeats=count) for site, count in self.calls.items()]

    @property
    def is_in_backward(self) -> bool:
        # A checkpoint computes its forward pass again during the backward one, but records it.
        return torch._C._current_autograd_node() is not None and not torch.is_grad_enabled()

    def __torch_dispatch__(
        self, operator: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = run_operator(operator, args, kwargs, self._run_call)
        if result is NotImplemented and torch.is_inference_mode_enabled():
            # In that mode, operators such as `linear` arrive whole.
            with self:
                result = operator.decompose(*args, **kwargs)
        return self.other(operator, args, kwargs) if result is NotImplemented else result

    def _run_call(self, call: Call) -> Tensor:
        site = self._site_of(call)
        self.calls[site] += 1
        tensors = [each for each in (call.a, call.b, call.bias) if each is not None]
        self.node_number = None
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            self.node_number = torch.autograd._get_sequence_nr() - 1
            if not site.reason:
                storages = [weakref.ref(each.untyped_storage()) for each in (call.a, call.b)]
                self._forward[self.node_number] = (site, storages)
        return self.on_the_cube(site, call)

    def _site_of(self, call: Call) -> Site:
        node = torch._C._current_autograd_node()
        forward, storages = self._forward.get(node._sequence_nr() if node else -1, (None, []))
        role = call.role or (Role.INPUT_GRADIENT if self.is_in_backward else Role.FORWARD)
        gradient_operand = 0
        if forward is None or call.role is Role.FORWARD:
            layer = self.names.layer(call.a, call.b, call.is_convolution)
        else:
            layer = forward.layer
            if call.role is None:
                # One operand was saved by the forward pass. If that is its weight, or its `b`,
                # this is the gradient of the other.
                saved = [each() for each in storages]
                gradient_operand = int(call.a.untyped_storage() in saved)
                kept = (call.b, call.a)[gradient_operand].untyped_storage()
                role = Role.INPUT_GRADIENT if kept is saved[1] else Role.WEIGHT_GRADIENT

        key = (layer, role, call.general, call.reason, call.bias is None)
        if key not in self._sites:
            self._sites[key] = Site(
                layer=layer,
                source=source_line(),
                is_convolution=call.is_convolution,
                flops=call.flops,
                role=role,
                gradient_operand=gradient_operand,
                has_bias=call.bias is not None,
                general=call.general,
                reason=call.reason,
            )
        return self._sites[key]

    def nodes(self, outputs: Sequence[Tensor]) -> Iterator[tuple[int, Any]]:
        """Give the nodes behind some outputs that this run recorded, and the leaves beside them."""
        seen = set()
        waiting = [output.grad_fn for output in outputs]
        while waiting:
            node = waiting.pop()
            if node is not None and node not in seen and node._sequence_nr() >= self._first_node:
                seen.add(node)
                waiting += [following for following, _ in node.next_functions]
                yield node._sequence_nr(), node

    def stay_for_the_backward_pass(self, outputs: Sequence[Tensor], everywhere: bool) -> None:
        """Intercept the sites' nodes, or all nodes, whenever a backward pass runs them."""
        stack = contextlib.ExitStack()

        def enter(gradients: object) -> None:
            stack.enter_context(self)

        for number, node in self.nodes(outputs):
            if number in self._forward or (everywhere and not hasattr(node, "variable")):
                node.register_prehook(enter)
                node.register_hook(lambda *gradients: stack.close())
