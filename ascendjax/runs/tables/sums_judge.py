"""Judging one dumped output of a convolution, by the bound or by a named rule."""

import dataclasses
import functools

from ascendjax.io.runs.replay_folder import Record
from ascendjax.io.tables import cells
from ascendjax.layout.view import TensorView
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.verification import standards
from ascendjax.verification.departures import Departures, find_departures
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.pieces import against_golden, against_inputs

_BACKENDS_WITH_FLOAT64 = ("cpu", "gpu")


class SumsJudge:
    def __init__(
        self,
        files: CaseFiles,
        record: Record | None,
        output: int,
        actual: TensorView,
        saturate: bool,
    ) -> None:
        assert files.operation.references is not None
        reference = files.operation.references(files.stored_arguments)[output]
        assert reference is not None
        self.files, self.record, self.output = files, record, output
        self.actual, self.saturate, self.reference = actual, saturate, reference
        self.golden = files.read(files.golden_names[output])
        self.backend = "cpu"
        """Changes once an accelerator has computed anything."""

    def diagnosis(self, standard: str | None, thresholds: standards.Thresholds) -> Diagnosis:
        # The kit applies a row's tolerances only under `close`.
        own = cells.tolerances(self.files.row, self.output) if standard == "close" else {}
        is_drawn = self.record is not None and not self.record.adopted
        slack = 0 if is_drawn and self.files.case.sums_are_exact else standards.DEFAULT_SLACK
        rule = standards.rule_for_sums(standard, self.actual.dtype, {**own, **thresholds}, slack)
        if isinstance(rule, standards.Standard):
            found = against_golden(self.actual, self.golden, rule, saturate=self.saturate)
        else:
            found = self._by_the_bound(rule)
        return dataclasses.replace(found, golden=self.golden, reference=self.reference)

    def passes_by_counting(self, standard: str) -> bool:
        """For a rule that only counts and caps errors."""
        if self._departures is None:
            return self.diagnosis(standard, {}).passed
        return self._departures.passes(standards.resolve_standard(standard, self.actual.dtype, {}))

    @functools.cached_property
    def _departures(self) -> Departures | None:
        return find_departures(self.actual, self.golden, self.saturate)

    def _by_the_bound(self, slack: float) -> Diagnosis:
        # The kit's goldens, a TPU's and our oldest are not the exactly rounded sums.
        is_exact = self.record is not None and self.record.backend in _BACKENDS_WITH_FLOAT64
        departures = self._departures if is_exact and self.reference.wanted == "output" else None
        if passed := departures and departures.pass_by_bound(self.reference, slack):
            return passed
        reference = self.files.on_its_devices(self.reference)
        self.backend = reference.backend
        return against_inputs(self.actual, reference, slack, self.saturate)
