"""`Verification`: a verdict, with the evidence from which it can be explained later."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np

from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.arith import AnyArray
from ascendjax.core.batches import Batched, is_concrete
from ascendjax.core.boxes import whole_box
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tensor, TensorLike, Words64
from ascendjax.cube.reference import Reference
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.vector.comparison import compare
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.tile_map import require_same_output
from ascendjax.verification.measurement import Expectation, Outcome
from ascendjax.verification.rules import Standard


class Evidence(eqx.Module):
    """The tensors that were judged."""

    stored: Tensor
    """The result, as it was given."""
    storage: StoredTensor | None
    """Its format, if one was given."""
    expected: Expectation
    reference: Reference | None = None
    """The inputs, if the result was judged by them."""

    @property
    def actual(self) -> Tensor:
        """The result in logical order."""
        return self.stored if self.storage is None else self.storage.load(self.stored)

    @property
    def standard(self) -> Standard:
        return self.expected.standard


class Verification(Batched, eqx.Module):
    """A verdict, and all that is needed to explain it. A batch can be indexed and looped over.

    Attributes:
        passed: the verdict, as an array.
        figures: the rule's own, and counts of non-zero padding, which never decide `passed`.
        wrong: which elements are outside the rule's limit, in logical order.
        evidence: the tensors that were judged.
        tiling: the one by whose blocks and tiles errors are located, if any.
        cube_cores: the cores to which its blocks are dealt.
        tile: for a matrix product, the (M, N) of the tiles by which errors are located, if any.
    """

    passed: AnyArray
    figures: dict[str, AnyArray]
    wrong: AnyArray
    evidence: Evidence
    tiling: TConv3DApiTiling | None = None
    cube_cores: int = eqx.field(static=True, default=1)
    tile: tuple[int, int] | None = eqx.field(static=True, default=None)

    @property
    def standard(self) -> str:
        """The name of the rule that was applied."""
        return self.evidence.standard.name

    @property
    def thresholds(self) -> dict[str, float]:
        """The thresholds with which it was applied."""
        return dict(self.evidence.standard.thresholds)

    @property
    def warnings(self) -> list[str]:
        """Why a pass says little: nothing finite was compared, or all zeros would also pass."""
        return outcome_of(self).warnings

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.passed)

    def __bool__(self) -> bool:
        return bool(self.passed)

    def __repr__(self) -> str:
        if not is_concrete(self.passed, self.wrong, self.figures["wrong"]):
            return f"<Verification: traced, by {self.standard}>"
        if self._batch_shape:
            return f"<Verification: {self._tally()}>"
        verdict = "passed" if self.passed else "FAILED"
        wrong = f"{self.figures['wrong']} of {self.wrong.size} elements wrong"
        details = "; ".join([wrong, *self.warnings])
        return f"<Verification: {verdict} {self.standard}, {details}>"

    def _tally(self) -> str:
        """Say how many cases of a batch pass."""
        passing = np.count_nonzero(self.passed)
        notes = "".join(f" Warning: in some, {text}." for text in self.warnings)
        return f"{passing} of {np.size(self.passed)} cases pass {self.evidence.standard}.{notes}"

    def with_tiling(self, tiling: TConv3DApiTiling, soc: SocLike = "A2") -> Verification:
        """Have a convolution's errors located by core block and tile.

        Args:
            tiling: a static one for the same output. It need not be legal.
            soc: the chip, for its number of cores.

        Returns:
            The same verdict, whose explanation names blocks and tiles.
        """
        tiling = as_static("with_tiling", tiling)
        require_same_output(self.wrong.shape, tiling)
        return dataclasses.replace(self, tiling=tiling, cube_cores=get_soc(soc).cube_cores)

    def causes(self, *, sources: tuple[TensorLike, TensorLike] | None = None) -> dict[str, str]:
        """Find the faults that explain the data.

        Args:
            sources: Compare's two inputs, to test whether the device computed EQ.

        Returns:
            A sentence for each fault, under its code. It is empty for a pass.
        """
        return diagnose(self, equal_bits(sources)).causes

    def explain(self, *, sources: tuple[TensorLike, TensorLike] | None = None) -> str:
        """Put the verdict in words.

        Args:
            sources: Compare's two inputs, to test whether the device computed EQ.

        Returns:
            The verdict, rule and figures; for a failure also its place and likely causes. For a
            batch, the count and the first failure.
        """
        if not self._batch_shape:
            return "\n".join(diagnose(self, equal_bits(sources)).lines())
        failing = np.argwhere(~np.asarray(self.passed)).tolist()
        if not failing:
            return self._tally()
        first = failing[0]
        return f"{self._tally()}\nCase {first}: {self[tuple(first)].explain()}"


def outcome_of(result: Verification) -> Outcome:
    """Give the verdict and the figures alone."""
    return Outcome(result.passed, result.figures)


def equal_bits(sources: Sequence[TensorLike] | None) -> np.ndarray | None:
    """Give the mask that Compare computes for its two sources under EQ."""
    if sources is None:
        return None
    first, second = sources
    # This chip takes every type that any chip can compare.
    return np.asarray(compare(first, second, "EQ", soc="350"))


def diagnose(result: Verification, equal_bits: np.ndarray | None = None) -> Diagnosis:
    """Prepare the diagnosis of one case. It works on the host, so a new shape compiles nothing."""
    if np.ndim(result.passed):
        raise AscendError("Verification: this is a batch; pick one case, as in result[0].")
    result = jax.tree.map(np.asarray, result, is_leaf=lambda node: isinstance(node, Words64))
    evidence = result.evidence
    errors = ErrorMap(TensorView(np.asarray(evidence.stored), evidence.storage))
    errors.add(whole_box(errors.shape), result.wrong, evidence.expected)
    return Diagnosis(
        outcome=outcome_of(result),
        standard=evidence.standard,
        errors=errors,
        golden=TensorView(np.asarray(evidence.expected.values)),
        equal_bits=equal_bits,
        tiling=result.tiling,
        cube_cores=result.cube_cores,
        reference=evidence.reference,
        tile=result.tile,
    )
