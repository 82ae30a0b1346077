"""verify_matmul: judge a matrix product by what follows from its own inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax

from ascendjax.core.args import Shape, as_flag, as_ints
from ascendjax.core.arith import AnyArray
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import ArrayLike, TensorLike, as_array, described
from ascendjax.cube.reference import Reference
from ascendjax.layout.view import TensorView
from ascendjax.matrix.problem import MatmulProblem, checked_matmul
from ascendjax.verification.judge import verify_against_inputs
from ascendjax.verification.result import Verification
from ascendjax.verification.rules import DEFAULT_SLACK, Bound, Rule, checked_tile, rule_for_sums
from ascendjax.verification.shortcuts import screen_case

_API = "verify_matmul"


def verify_matmul(
    actual: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    hf32: bool = False,
    standard: str | None = None,
    tile: Sequence[int] | None = None,
    scale: TensorLike | None = None,
    a_shape: Sequence[int] | None = None,
    b_shape: Sequence[int] | None = None,
    saturate: bool = False,
    soc: SocLike = "A2",
    slack: float = DEFAULT_SLACK,
    **thresholds: float | str,
) -> Verification:
    """Judge a result that should be `a @ b + bias`, in the type that `actual` has.

    Floats are held to the bound of `verify_conv3d`. int8 products must match bit for bit, or with
    a packed scale, within one step of their type. It works under `jit` and `vmap`.

    Args:
        actual: the result to judge, in ND or in NZ. Its shape tells which.
        a, b, bias, transpose_a, transpose_b, hf32, scale, saturate, soc: as for `matmul`.
        standard: one of `verify`'s rules, in place of the default. The golden is then the true
            sums, rounded once.
        tile: the (M, N) of the kernel's tiles, by which errors are then located.
        a_shape, b_shape: for an operand that is in NZ, the shape that it would have in ND.
        slack: scales the bound.
        **thresholds: overrides for the named rule's own.

    Returns:
        The verdict as `.passed`, with `.figures`, the `.wrong` elements and `.explain()`.

    >>> import numpy as np
    >>> ones = np.ones((2, 2), "float16")
    >>> bool(verify_matmul(ones + 1, ones, ones)), bool(verify_matmul(ones, ones, ones))
    (True, False)
    """
    call = checked_call(
        actual,
        a,
        b,
        bias,
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        hf32=hf32,
        standard=standard,
        tile=tile,
        scale=scale,
        a_shape=a_shape,
        b_shape=b_shape,
        saturate=saturate,
        soc=soc,
        slack=slack,
        **thresholds,
    )
    return call.verify()


class CheckedProduct(NamedTuple):
    """The arguments of `verify_matmul`, which are known to agree with each other."""

    actual: TensorView
    reference: Reference
    rule: Rule
    tile: tuple[int, int] | None

    def verify(self) -> Verification:
        """Run the full check."""
        result = verify_against_inputs(self.actual, self.reference, self.rule)
        return dataclasses.replace(result, tile=self.tile)

    def screen(self) -> jax.Array | None:
        """Take a quick look under `vmap`, as `shortcuts` explains. Give None if there is none."""
        if not isinstance(self.rule, Bound):
            return None
        return screen_case(self.actual, self.reference, self.rule)


def checked_call(
    actual: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    hf32: bool = False,
    standard: str | None = None,
    tile: Sequence[int] | None = None,
    scale: TensorLike | None = None,
    a_shape: Sequence[int] | None = None,
    b_shape: Sequence[int] | None = None,
    saturate: bool = False,
    soc: SocLike = "A2",
    slack: float = DEFAULT_SLACK,
    **thresholds: float | str,
) -> CheckedProduct:
    """Check the arguments of `verify_matmul`."""
    actual = as_array(actual, f"{_API}: the result")
    a = as_array(a, f"{_API}: a")
    b = as_array(b, f"{_API}: b")
    problem = MatmulProblem(
        a_shape=a.shape if a_shape is None else as_ints(a_shape, f"{_API}: a_shape"),
        b_shape=b.shape if b_shape is None else as_ints(b_shape, f"{_API}: b_shape"),
        transpose_a=as_flag(transpose_a, f"{_API}: transpose_a"),
        transpose_b=as_flag(transpose_b, f"{_API}: transpose_b"),
    )
    call = checked_matmul(_API, a, b, bias, scale, problem, actual.dtype, hf32, soc)
    reference = Reference(
        problem.contraction(call.mode),
        a=_view(problem, "a", a, problem.a_shape),
        b=_view(problem, "b", b, problem.b_shape),
        bias=call.bias,
        saturate=bool(saturate),
        scale=call.factors,
    )
    if slack != DEFAULT_SLACK:
        thresholds["slack"] = slack
    rule = rule_for_sums(standard, actual.dtype, thresholds, exact_rule=call.mode.exact_rule)
    result = _view(problem, "out", actual, problem.shape)
    return CheckedProduct(result, reference, rule, checked_tile(_API, tile))


def _view(problem: MatmulProblem, name: str, tensor: AnyArray, shape_in_nd: Shape) -> TensorView:
    """Tell from its shape how "a", "b" or "out" is stored."""
    if tensor.shape == shape_in_nd:
        return TensorView(tensor, problem.storage(name, tensor.dtype))
    in_nz = problem.nz_storages(name, tensor.dtype)
    for storage in in_nz:
        if tensor.shape == storage.shape:
            return TensorView(tensor, storage)
    what = "the result" if name == "out" else name
    raise AscendError(
        f"{_API}: {what} is {described(tensor)}, but should have the shape {shape_in_nd}, or in NZ "
        f"{listed((storage.shape for storage in in_nz), 'or')}."
    )
