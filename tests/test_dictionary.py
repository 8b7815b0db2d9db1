import numpy as np
import pytest

import mrfnotes as mrf
from mrfnotes.estimators import dictionary as matching
from mrfnotes.estimators.ball_tree import build_tree
from mrfnotes.estimators.base import unit_rows
from mrfnotes.physics.noise import add_noise

FLIP_DEG, TR_MS = 35 + 30 * np.sin(np.arange(80) / 9), 12 + np.sin(np.arange(80) / 5)
FISP, BSSFP = (mrf.PulseSequence(kind, FLIP_DEG, TR_MS, 4, 20) for kind in ("fisp", "bssfp"))
AXES = {"t1_ms": np.arange(100, 2000, 50), "t2_ms": np.arange(20, 300, 10), "b1": [0.8, 1.0, 1.2]}


@pytest.mark.parametrize("rank", [None, 80])
@pytest.mark.parametrize(("seq", "b0_hz"), [(FISP, 0), (BSSFP, [-20, 0, 30])])
def test_chunked_and_pruned_matching_find_the_maximum_of_the_whole_product(seq, b0_hz, rank):
    dictionary = mrf.Dictionary(seq, **AXES, b0_hz=b0_hz, rank=rank)
    tissues = mrf.Space((100, 2000), (20, 300), np.max(b0_hz)).sample(600, 0)
    signals = add_noise(2j * mrf.simulate(seq, **tissues), 0.1, 0)
    atoms = mrf.simulate(seq, **dictionary.atoms).astype(complex)
    best = np.max(np.abs(signals @ atoms.conj().T) / np.linalg.norm(atoms, axis=1), axis=1)
    maps = dictionary.estimate(signals)
    found = mrf.simulate(seq, **{name: maps[name] for name in dictionary.atoms})
    norms = np.linalg.norm(found, axis=1)
    np.testing.assert_allclose(np.abs(np.vecdot(found, signals)) / norms, best, rtol=2e-6)
    np.testing.assert_allclose(maps["m0"] * norms, best, rtol=1e-5)


@pytest.mark.parametrize(
    ("phase_deg", "form"), [(0, np.asarray), (0, abs), (0, np.real), (np.arange(300.0) ** 2, np.asarray)]
)
def test_skipping_chunks_loses_no_match(phase_deg, form, monkeypatch):
    rng = np.random.default_rng(0)
    seq = mrf.PulseSequence("fisp", rng.uniform(5, 70, 300), 12, 2, 20, phase_deg)
    axes = AXES | {"b1": np.linspace(0.6, 1.4, 9)}
    clean = mrf.simulate(seq, **mrf.Space((100, 2000), (20, 300), b1=(0.6, 1.4)).sample(400, rng))
    signals = form(add_noise(clean, np.geomspace(1e-5, 10, 400), rng))  # up to noise alone
    tried, tiles = [], matching._tiles
    monkeypatch.setattr(matching, "_tiles", lambda *args: tried.append(len(args[1])) or tiles(*args))

    def likeness(exhaustive):
        maps = mrf.Dictionary(seq, **axes, exhaustive=exhaustive).estimate(signals)
        return maps["m0"] * np.linalg.norm(mrf.simulate(seq, **{name: maps[name] for name in axes}), axis=1)

    np.testing.assert_allclose(likeness(False), likeness(True), rtol=3e-6)
    assert min(tried) < 200


@pytest.mark.parametrize("count", [1, 16, 17, 257, 5000])
@pytest.mark.parametrize("real", [True, False])
def test_the_tree_finds_what_trying_every_atom_finds(count, real):
    rng = np.random.default_rng(count)
    tissues = mrf.Space((100, 2000), (20, 300), (-20, 20), (0.8, 1.2)).sample(count + 300, rng)
    signals = mrf.simulate(BSSFP, **tissues)[:, ::10] * np.exp(7j * rng.random((count + 300, 1)))
    signals = signals.real if real else signals
    atoms = unit_rows(signals[:count])[0]
    atoms[5::1000] = 0
    # From noiseless atoms, whose neighbours are near ties, to noise alone, and nothing at all
    noisy = add_noise(signals[count:], np.geomspace(1e-4, 10, 300), rng)
    rows = np.concatenate([atoms[:300], noisy, 0 * noisy[:1]])
    powers = np.abs(rows.astype(complex) @ atoms.conj().T) ** 2
    power, atom = build_tree(atoms).nearest(rows)
    np.testing.assert_allclose(powers[np.arange(len(rows)), atom], powers.max(axis=1), rtol=2e-6)
    np.testing.assert_allclose(power, powers.max(axis=1), rtol=1e-5)


@pytest.mark.parametrize("rank", [None, 12])
@pytest.mark.parametrize("form", [lambda s: s * 1e-20j, lambda s: -1e20 * s.real, abs])
def test_atoms_come_back_from_complex_signed_or_magnitude_signals(rank, form):
    signals = form(mrf.simulate(FISP, [[400, 1500]], [[50], [120]], b1=1.2))
    maps = mrf.Dictionary(FISP, **AXES, rank=rank).estimate(signals)
    assert maps["t1_ms"].tolist() == [[400, 1500]] * 2 and maps["t2_ms"].tolist() == [[50, 50], [120, 120]]
    np.testing.assert_allclose(maps["m0"], abs(form(np.complex128(1))), rtol=1e-4)


@pytest.mark.parametrize("rank", [None, 12])
def test_empty_voxels_are_set_aside(rank):
    signals = mrf.simulate(FISP, [400, 500, 600, 700], 50)
    signals[0], signals[1, 3], signals[2, 5] = 0, np.nan, np.inf
    dictionary = mrf.Dictionary(FISP, **AXES, rank=rank)
    maps = dictionary.estimate(signals)
    np.testing.assert_array_equal(maps["t1_ms"], [np.nan, np.nan, np.nan, 700])
    assert maps["valid"].tolist() == [False, False, False, True]
    assert np.isnan(dictionary.estimate(signals[0])["t2_ms"])
    assert dictionary.estimate(signals[:0])["t2_ms"].shape == (0,)


def test_the_grid_keeps_t2_at_most_t1():
    assert len(mrf.Dictionary(FISP, [10, 20, 30], [10, 20, 25], b1=[1, 1.1])) == 2 * (1 + 2 + 3)


def test_bad_grids_and_signals_are_refused():
    with pytest.raises(ValueError, match="grid is empty"):
        mrf.Dictionary(FISP, [10], [20])
    with pytest.raises(ValueError, match="the limit is 20,000,000"):
        mrf.Dictionary(FISP, np.arange(1.0, 1e6), np.arange(1.0, 1e6))
    with pytest.raises(ValueError, match="rank must be"):
        mrf.Dictionary(FISP, **AXES, rank=81)
    with pytest.raises(ValueError, match="80 pulses.*move time to the last axis"):
        mrf.Dictionary(FISP, **AXES).estimate(np.ones((80, 3)))
    with pytest.raises(ValueError, match="takes nothing as known, but was given b1"):
        mrf.Dictionary(FISP, **AXES).estimate(np.ones(80), known={"b1": 1})
