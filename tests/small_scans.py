"""Scans for the stored estimator, so that tests of what surrounds the mapping need no training."""

from pathlib import Path

import numpy as np
from array_files import save

import mrfnotes as mrf
from mrfnotes.physics.noise import add_noise

SEQUENCE = Path(__file__).parent / "formats/1/sequence.toml"
ESTIMATOR = SEQUENCE.with_name("estimator.npz")
GRID = (4, 3, 2)


def series(t1_ms, seq=None, **tissue):
    signal = mrf.simulate(seq or mrf.read_sequence(SEQUENCE), t1_ms, 50, **tissue)
    return add_noise(np.tile(signal, (*GRID, 1)), 1e-4, 0).astype(np.complex64)


def write_scan(path, t1_ms=600):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return save(Path(path), series(t1_ms))
