"""What a mask hides is missing: it is never used as a value."""

from pathlib import Path

import numpy as np
import pytest

import mrfnotes as mrf
from mrfnotes.estimators.base import Estimator

FORMAT_1 = Path(__file__).parent / "formats/1"
SEQUENCE = mrf.PulseSequence("fisp", [10, 20, 30], 12, 2, 15)


@pytest.mark.parametrize("form", [np.ma.array, list])
def test_a_voxel_with_a_masked_value_is_not_valid_and_the_others_stay(form):
    estimator = mrf.load_estimator(FORMAT_1 / "estimator.npz")
    signals = np.ma.array(np.load(FORMAT_1 / "maps.npz")["signals"][:4])
    clean = estimator.estimate(signals)
    signals[0], signals[1, 5] = np.ma.masked, np.ma.masked
    maps = estimator.estimate(form(signals))
    assert clean["valid"].all() and maps["valid"].tolist() == [False, False, True, True]
    np.testing.assert_allclose(maps["t1_ms"], [np.nan, np.nan, *clean["t1_ms"][2:]], rtol=1e-4)


def test_a_masked_known_value_sets_its_voxel_aside():
    class Echo(Estimator):
        sequence, known = SEQUENCE, ("b0_hz",)

        def _fit(self, rows, known, noise_sd):
            return known

    maps = Echo().estimate(np.ones((2, 3)), {"b0_hz": np.ma.masked_equal([5, -999], -999)})
    np.testing.assert_equal(maps, {"valid": [True, False], "b0_hz": [5, np.nan]})


@pytest.mark.parametrize(
    "use",
    [
        lambda values: mrf.simulate(SEQUENCE, values, 5),
        lambda values: mrf.PulseSequence("fisp", values, 12, 2, 15),
        lambda values: mrf.Space(t1_ms=values),
    ],
)
def test_a_masked_parameter_is_refused(use):
    use(np.ma.array([20, 90]))
    with pytest.raises(ValueError, match="masked"):
        use(np.ma.masked_equal([20, 90], 90))
