"""A user's function of one case, run on a chunk of cases to give their goldens."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Tensor, Words64, as_tensor, described, to_numpy
from ascendjax.ops.calls import outputs_of
from ascendjax.ops.record import Arguments

_Runner: TypeAlias = Callable[[Sequence[Tensor], int], list[Tensor]]
"""Takes a chunk of each input and its number of cases, and gives a chunk of each output."""

_GOLDEN = "validate_batch: the function's result"
_FLOAT64_DROPPED = "Explicitly requested dtype"
"""JAX's warning starts with these words when it gives 32 bits in place of 64."""

_EXACT_ON_FLOATS = frozenset(
    [
        # These move values, or choose among them.
        "bitcast_convert_type",
        "broadcast_in_dim",
        "concatenate",
        "copy",
        "device_put",
        "dynamic_slice",
        "dynamic_update_slice",
        "gather",
        "optimization_barrier",
        "pad",
        "reshape",
        "rev",
        "scatter",
        "select_n",
        "slice",
        "split",
        "squeeze",
        "stack",
        "stop_gradient",
        "tile",
        "transpose",
        "unstack",
        # These have one right answer.
        "abs",
        "convert_element_type",
        "iota",
        "max",
        "min",
        "neg",
    ]
)
"""The primitives that may give floats in a bit-exact function. The vector APIs use no others."""
_EXACT_FUNCTIONS = ("pack_lanes", "unpack_lanes")
"""These, of `vector.bitmask`, are the exception: on a TPU they move bits by an exact product."""
_PLAIN_ARITHMETIC = _EXACT_ON_FLOATS | {"add", "sub", "mul"}
"""NumPy and JAX round these alike, except that XLA may flush subnormals."""


class _Trace(NamedTuple):
    """What JAX makes of a function of one case."""

    program: Jaxpr
    output_types: list[np.dtype]


class UserFunction:
    """A JAX function runs under `vmap`. Any other gets NumPy arrays, one case at a time.

    Neither runs under our `jit`, which could fuse `a * b + c` and so change its last bit.
    """

    def __init__(self, function: Callable[..., object], shared: Arguments) -> None:
        self._function = function
        self._shared = shared
        # Under `vmap`, a NumPy table could not be indexed by a case's data.
        self._shared_in_jax = jax.tree.map(_in_jax, shared)
        self._run: _Runner | None = None

    def goldens(self, inputs: Sequence[Tensor], cases: int) -> list[Tensor]:
        """Give a chunk of each output. If it is still open how it runs, the first call decides."""
        if self._run is not None:
            return self._run(inputs, cases)

        # NumPy code fails under `vmap` in many ways, and no one kind of error marks them.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            # So does a function that asks for float64, which JAX would quietly not give it.
            warnings.filterwarnings("error", _FLOAT64_DROPPED)
            return self._settle_on(self._under_vmap, inputs, cases)
        try:
            return self._settle_on(self._one_by_one, inputs, cases)
        except Exception:
            # It may be JAX code that asks for float64. If not, its error on real arrays is clearer.
            with contextlib.suppress(Exception):
                return self._settle_on(self._under_vmap, inputs, cases)
            raise

    def recognise_numpy_code(self, inputs: Sequence[Tensor], actual_types: Set[np.dtype]) -> None:
        """Settle on NumPy for a function that would also run under `vmap`, with other results.

        `np.sum(x)` only calls `x.sum()`. So it takes a traced array too, but JAX then adds in
        another order. Such a function is known by giving NumPy arrays for NumPy arrays.
        """
        if not all(isinstance(stack, np.ndarray) for stack in inputs):
            return
        trace = self._trace(inputs)
        if trace is None:
            return
        is_plain = _gives_floats_only_by(_PLAIN_ARITHMETIC, trace.program)
        jax_types_fit = set(trace.output_types) <= actual_types
        if is_plain and jax_types_fit:
            return

        numpy_types = self._numpy_output_types(inputs)
        if numpy_types is None:
            return
        # If the libraries differ in type, as for `x.argmax()`, `actual` shows which is meant.
        have_same_types = numpy_types == trace.output_types
        needs_numpy = not is_plain if have_same_types else not jax_types_fit
        if needs_numpy:
            self._run = self._one_by_one

    def is_bit_exact(self, inputs: Sequence[Tensor]) -> bool:
        """Tell whether it is known to do no arithmetic on floats, given its stacks of inputs."""
        trace = self._trace(inputs)
        return trace is not None and _gives_floats_only_by(_EXACT_ON_FLOATS, trace.program)

    def _trace(self, inputs: Sequence[Tensor]) -> _Trace | None:
        """Trace the function on the first case, or give None if JAX cannot."""
        case = [as_tensor(stack[0], "validate_batch") for stack in inputs]
        try:
            with warnings.catch_warnings(action="ignore"):
                traced, outputs = jax.make_jaxpr(self._on_traced_case, return_shape=True)(*case)
        except Exception:  # most NumPy code cannot be looked into
            return None
        return _Trace(traced.jaxpr, [output.dtype for output in outputs])

    def _numpy_output_types(self, inputs: Sequence[Tensor]) -> list[np.dtype] | None:
        """Call the function on the first case in NumPy. Give None unless it answers in NumPy."""
        case = [np.array(stack[0]) for stack in inputs]
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = outputs_of(self._function(*case, **self._shared_in_numpy()))
        except Exception:  # JAX code may use what NumPy lacks, such as `x.at`
            return None
        types = [each.dtype for each in outputs if isinstance(each, np.ndarray | np.generic)]
        return types if len(types) == len(outputs) else None

    def _shared_in_numpy(self) -> Arguments:
        return jax.tree.map(_writable_copy, self._shared, is_leaf=_is_words)

    def _settle_on(self, run: _Runner, inputs: Sequence[Tensor], cases: int) -> list[Tensor]:
        outputs = run(inputs, cases)
        self._run = run
        return outputs

    def _on_traced_case(self, *case: Tensor) -> list[Tensor]:
        result = self._function(*case, **self._shared_in_jax)
        # A 64-bit result has to become words here, or `vmap` would cut it to 32 bits.
        return [as_tensor(output, _GOLDEN) for output in outputs_of(result)]

    def _under_vmap(self, inputs: Sequence[Tensor], cases: int) -> list[Tensor]:
        # There may be no inputs from which `vmap` could tell the number of cases.
        return jax.vmap(self._on_traced_case, axis_size=cases)(*inputs)

    def _one_by_one(self, inputs: Sequence[Tensor], cases: int) -> list[Tensor]:
        # These are copies, as the function may write into its arguments, or reuse its result.
        stacks = [np.array(stack) for stack in inputs]
        shared = self._shared_in_numpy()
        results = []
        for index in range(cases):
            result = self._function(*(stack[index] for stack in stacks), **shared)
            results.append([to_numpy(output).copy() for output in outputs_of(result)])

        kinds = dict.fromkeys(" with ".join(map(described, outputs)) for outputs in results)
        if len(kinds) > 1:
            raise AscendError(
                f"{_GOLDEN} must have one shape and type for all cases, but it gave "
                f"{listed(list(kinds)[:2])}."
            )
        return [as_tensor(np.stack(output), _GOLDEN) for output in zip(*results, strict=True)]


def _is_words(node: object) -> bool:
    return isinstance(node, Words64)


def _writable_copy(leaf: object) -> object:
    """Give an array as a NumPy array of its own, and anything else as it is."""
    return np.array(leaf) if isinstance(leaf, np.ndarray | jax.Array | Words64) else leaf


def _in_jax(leaf: object) -> object:
    return jax.device_put(leaf) if eqx.is_array(leaf) else leaf


def _gives_floats_only_by(primitives: Set[str], jaxpr: Jaxpr) -> bool:
    """Tell whether a program, with all that it calls, gives floats only from these primitives."""
    for equation in jaxpr.eqns:
        if equation.params.get("name") in _EXACT_FUNCTIONS:
            continue
        values = jax.tree.leaves(equation.params)
        bodies = [value.jaxpr if isinstance(value, ClosedJaxpr) else value for value in values]
        bodies = [body for body in bodies if isinstance(body, Jaxpr)]
        if not all(_gives_floats_only_by(primitives, body) for body in bodies):
            return False
        if bodies or equation.primitive.name in primitives:
            continue
        for output in equation.outvars:
            dtype = getattr(output.aval, "dtype", np.bool_)
            if jax.dtypes.issubdtype(dtype, np.inexact):
                return False
    return True
