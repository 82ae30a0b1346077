import numpy as np
import pytest

import ascendjax as aj
from experiments import calibration


def test_the_chips_constants_are_the_fit():
    fitted = calibration.fit(calibration.runs())
    shipped = {name: getattr(aj.get_soc("A2").pipes, name) for name in fitted}
    assert shipped == pytest.approx(fitted, abs=0.5)


@pytest.mark.slow
def test_runs_left_out_of_the_fit_are_predicted():
    errors = np.abs(calibration.left_out_errors())
    assert len(errors) == 10
    assert np.median(errors) <= 0.15
    assert errors.max() <= 0.35
