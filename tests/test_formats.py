"""What users stored must open in every later version. The files in formats/ are never written again."""

import json
from pathlib import Path

import numpy as np

import mrfnotes as mrf

FORMAT_1 = Path(__file__).parent / "formats" / "1"


def test_a_sequence_file_of_format_1_is_read_whole():
    read = mrf.read_sequence(FORMAT_1 / "sequence.toml").as_dict()
    for name, value in json.loads((FORMAT_1 / "sequence.json").read_text()).items():
        np.testing.assert_equal(read[name], value, err_msg=name)


def test_an_estimator_of_format_1_gives_the_maps_that_it_gave():
    stored = dict(np.load(FORMAT_1 / "maps.npz"))
    maps = mrf.load_estimator(FORMAT_1 / "estimator.npz").estimate(stored.pop("signals"))
    np.testing.assert_array_equal(maps["valid"], stored.pop("valid"))
    np.testing.assert_allclose(maps["misfit"], stored.pop("misfit"), atol=1e-3)
    for name, values in stored.items():
        np.testing.assert_allclose(maps[name], values, rtol=1e-3, err_msg=name)
