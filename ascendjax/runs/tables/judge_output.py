"""Judging one output that the device dumped, and adding what can explain a failure."""

import dataclasses
import functools
from typing import NamedTuple

from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError, listed, reason_of
from ascendjax.cube.reference.on_devices import Devices
from ascendjax.io.runs.dumps import Dump
from ascendjax.io.runs.replay_folder import ReplayRecord
from ascendjax.io.tables import cells
from ascendjax.io.tables.rows import Row
from ascendjax.io.tilings.file import read_one
from ascendjax.layout.view import TensorView
from ascendjax.ops.reference_spec import MatmulSpec, is_forward_convolution
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.runs.tables.settings import JudgeSettings
from ascendjax.verification import rules
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.judge import against_golden, against_inputs, with_reference
from ascendjax.verification.shortcuts import Departures, find_departures

_VENDORS_RULE = "mixed"
"""The rule whose verdict a report shows beside that of the bound."""

_DIRTY_PAD_LANES = (
    "the output has pad lanes that are not zero, and a next layer would multiply any NaN or other "
    "value in them"
)

_BACKENDS_WITH_FLOAT64 = ("cpu", "gpu")


class JudgedOutput(NamedTuple):
    """The result of judging one dump."""

    diagnosis: Diagnosis
    """By the run's own rule, which decides whether the dump passes."""
    verdicts: dict[str, bool]
    """For a convolution, whether it passes each rule that was tried, by the rule's name."""
    backend: str
    """What computed any sums: "cpu", "gpu" or "tpu"."""

    @property
    def warnings(self) -> list[str]:
        """Those of the rule, and what else someone who signs for this dump should know."""
        warnings = list(self.diagnosis.warnings)
        passing = [rule for rule, passed in self.verdicts.items() if passed]
        failing = [rule for rule, passed in self.verdicts.items() if not passed]
        if passing and failing:
            warnings.append(
                f"the rules disagree: {listed(passing)} passes and {listed(failing)} fails"
            )
        if self.diagnosis.figures.get("nonzero_pad_lanes"):
            warnings.append(_DIRTY_PAD_LANES)
        return warnings


def judge_output(
    files: CaseFiles,
    number: int,
    actual: TensorView,
    stored: ReplayRecord | None,
    settings: JudgeSettings,
    devices: Devices | None,
) -> JudgedOutput:
    """Judge what the device gave for output `number`. `stored` is the folder's record."""
    name = files.golden_names[number]
    output = files.outputs[name]
    if output.reference_spec is None:
        rule = _rule_for_golden(files, number, settings)
        return JudgedOutput(against_golden(actual, files.read(name), rule), {}, "cpu")

    judge = _SumsJudge(files, number, actual, stored, settings.saturate, devices)
    diagnosis = judge.diagnose(settings.standard, settings.thresholds)
    verdicts = {diagnosis.standard.name: diagnosis.passed}
    if settings.by_both_rules and is_float(output.dtype):
        if settings.standard is None:
            verdicts[_VENDORS_RULE] = judge.passes_vendors_rule()
        else:
            by_default = judge.diagnose(None, {})
            verdicts[by_default.standard.name] = by_default.passed
    return JudgedOutput(diagnosis, verdicts, judge.backend)


def _rule_for_golden(files: CaseFiles, number: int, settings: JudgeSettings) -> rules.Standard:
    """Choose the rule for an output that is no sum. Only the user's floats may get a tolerance."""
    dtype = files.outputs[files.golden_names[number]].dtype
    standard = settings.standard
    if standard is None or not files.operation.is_user_defined or not is_float(dtype):
        return rules.resolve_standard(files.operation.standard, dtype, {})
    thresholds = _with_rows_tolerances(files.row, number, standard, settings.thresholds)
    return rules.resolve_standard(standard, dtype, thresholds)


def _with_rows_tolerances(
    row: Row, number: int, standard: str | None, thresholds: rules.Thresholds
) -> rules.Thresholds:
    """Add the tolerances that a row gives an output. The kit applies them under `close` only."""
    if standard != "close":
        return thresholds
    return {**cells.tolerances(row, number), **thresholds}


def explain_output(
    files: CaseFiles, diagnosis: Diagnosis, dump: Dump, settings: JudgeSettings
) -> Diagnosis:
    """Add to a diagnosis the tiling that the device ran, and whatever the operation can tell."""
    spec = files.outputs[files.golden_names[dump.output]].reference_spec
    # We can read the tiling of the forward convolution only.
    if is_forward_convolution(spec):
        diagnosis = _with_tiling(diagnosis, dump, settings)
    elif isinstance(spec, MatmulSpec):
        diagnosis = dataclasses.replace(diagnosis, tile=settings.tile)
    return files.operation.diagnose(diagnosis, lambda: files.stored_arguments)


def _with_tiling(diagnosis: Diagnosis, dump: Dump, settings: JudgeSettings) -> Diagnosis:
    """Add the tiling that the user gave, or for a failure, the one that the device dumped."""
    cores = settings.soc.cube_cores
    if settings.tiling is not None:
        return diagnosis.with_tiling(settings.tiling, cores)
    if dump.tiling is None or diagnosis.passed:
        return diagnosis
    try:
        dumped = read_one(dump.tiling, None)
        return diagnosis.with_tiling(dumped.tiling, cores, dumped.split)
    except (AscendError, OSError) as error:
        remark = f"The dumped tiling could not be used: {reason_of(error)}"
        return dataclasses.replace(diagnosis, remarks=(remark,))


class _SumsJudge:
    """Judges one output of the cube, by one rule after another, and shares their work.

    Attributes:
        backend: "cpu", until an accelerator has computed sums for it.
    """

    def __init__(
        self,
        files: CaseFiles,
        number: int,
        actual: TensorView,
        stored: ReplayRecord | None,
        saturate: bool,
        devices: Devices | None,
    ) -> None:
        name = files.golden_names[number]
        spec = files.outputs[name].reference_spec
        assert spec is not None
        self.backend = "cpu"
        self._files = files
        self._number = number
        self._actual = actual
        self._saturate = saturate
        self._devices = devices
        # A gradient's sums are too long, or too thinly spread, to be taken one by one.
        self._has_quick_sums = isinstance(spec, MatmulSpec) or is_forward_convolution(spec)
        self._reference = spec.build(files.stored_arguments, saturate=saturate)
        self._golden = files.read(name)

        # What the row says about the inputs' values holds only if they were drawn from it.
        inputs_were_drawn = stored is not None and not stored.adopted
        sums_are_exact = inputs_were_drawn and files.case.sums_are_exact
        self._default_slack = 0 if sums_are_exact else rules.DEFAULT_SLACK
        # The kit's goldens, a TPU's and our oldest are not the exactly rounded sums.
        self._golden_is_exact = stored is not None and stored.backend in _BACKENDS_WITH_FLOAT64

    def diagnose(self, standard: str | None, thresholds: rules.Thresholds) -> Diagnosis:
        """Judge by a named rule, or by the error bound if `standard` is None."""
        thresholds = _with_rows_tolerances(self._files.row, self._number, standard, thresholds)
        dtype = self._actual.dtype
        exact_rule = self._reference.contraction.mode.exact_rule
        rule = rules.rule_for_sums(standard, dtype, thresholds, self._default_slack, exact_rule)
        if isinstance(rule, rules.Standard):
            diagnosis = against_golden(self._actual, self._golden, rule, saturate=self._saturate)
        else:
            diagnosis = self._diagnose_by_bound(rule)
        return with_reference(dataclasses.replace(diagnosis, golden=self._golden), self._reference)

    def passes_vendors_rule(self) -> bool:
        """Return the verdict of the vendor's rule, for which the differing elements are enough."""
        if self._departures is None:
            return self.diagnose(_VENDORS_RULE, {}).passed
        rule = rules.resolve_standard(_VENDORS_RULE, self._actual.dtype, {})
        return self._departures.passes(rule)

    @functools.cached_property
    def _departures(self) -> Departures | None:
        """The elements that differ from the golden, or None if the full check is needed anyway."""
        return find_departures(self._actual, self._golden, self._saturate)

    def _diagnose_by_bound(self, bound: rules.Bound) -> Diagnosis:
        # An element that equals an exact golden passes. So if the few others do, that settles it.
        if self._golden_is_exact and self._has_quick_sums and self._departures is not None:
            diagnosis = self._departures.pass_by_bound(self._reference, bound)
            if diagnosis is not None:
                return diagnosis
        reference = self._reference
        if self._devices is not None:
            reference = dataclasses.replace(reference, devices=self._devices)
        self.backend = reference.backend
        return against_inputs(self._actual, reference, bound)
