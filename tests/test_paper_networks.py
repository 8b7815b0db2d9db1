"""M1 and M2: their shape, their noise and their training."""

from dataclasses import replace

import numpy as np
import psutil
import pytest

import mrfnotes as mrf
from mrfnotes import study
from mrfnotes.estimators.augmentation import draw_epoch, noise_pool, strategy_noise_sd
from mrfnotes.estimators.paper_networks import (
    PaperNetwork,
    adam,
    as_channels,
    network_input,
    noisy_batch,
    ops,
)

QUICK = study.load_profile("quick")
SHORT = mrf.PulseSequence("fisp", 10 + 50 * np.sin(np.arange(100) / 16) ** 2, 30.0, 2.0, 18.0)
TINY = replace(
    QUICK,
    set_share=0.02,
    test_examples=200,
    networks={"M1": QUICK.networks["M1"] | {"hidden": [32, 32], "epochs": 3, "steps_per_epoch": 150}},
)


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("IR-FISP", [1000, 1024, 512, 256, 128, 64, 32, 16, 2]),
        ("IR-bSSFP-B1", [2000, 2048, 1024, 512, 256, 128, 64, 32, 4]),
    ],
)
def test_layers_are_as_printed(name, widths):
    network = study.untrained_network(name, study.load_profile("paper"))
    layers = network.model.layers
    assert [network.model.input_shape[1], *(layer.units for layer in layers)] == widths
    assert [layer.activation.__name__ for layer in layers] == ["relu"] * 7 + ["linear"]
    assert network.nbytes == sum(weights.nbytes for weights in network.model.get_weights())


def test_strategies():
    rms, rng = np.linspace(0.01, 0.3, 20_000), np.random.default_rng(0)
    assert (strategy_noise_sd("none", rms, rng) == 0).all()
    assert (strategy_noise_sd("fixed", rms, rng) == 0.01).all()
    snr = (rms / strategy_noise_sd("variable", rms, rng)) ** 2
    np.testing.assert_allclose(np.percentile(snr, [0, 25, 50, 100]), [2, 26.5, 51, 100], rtol=0.03)
    with pytest.raises(ValueError, match="unknown noise strategy 'pink'"):
        strategy_noise_sd("pink", rms, rng)


def test_batches_get_new_white_noise_of_the_drawn_level():
    channels = np.random.default_rng(0).standard_normal((50, 2000), np.float32)
    draws = draw_epoch("variable", np.linspace(0.1, 1, 50), steps=2, batch=64, seed=0, epoch=0)
    pool = ops.convert_to_tensor(noise_pool(64, 1000, seed=0))
    noise = []
    for rows, noise_sd, start in zip(*draws, strict=True):
        batch = ops.convert_to_numpy(
            noisy_batch(ops.convert_to_tensor(channels), pool, rows, noise_sd, start)
        )
        noise.extend((batch - channels[rows]) / noise_sd[:, None])
    # Each channel has half the variance, and no two examples share their noise.
    assert np.var(noise) == pytest.approx(0.5, rel=0.01)
    assert np.abs(np.corrcoef(noise) - np.eye(128)).max() < 5 / np.sqrt(2000)


@pytest.mark.parametrize("name", ["IR-FISP-B1", "IR-bSSFP-B1"])
def test_estimate_feeds_the_network_as_training_does(name):
    network = study.untrained_network(name, QUICK)
    signals = (np.random.default_rng(0).standard_normal((5, 1000, 2)) @ [1, 1j]).astype(np.complex64)
    by_hand = np.abs(signals) if "FISP" in name else np.hstack([signals.real, signals.imag])
    by_hand /= np.linalg.norm(by_hand, axis=1, keepdims=True)
    inputs = network_input(as_channels(signals), network.magnitude)
    np.testing.assert_allclose(ops.convert_to_numpy(inputs), by_hand, atol=1e-6)
    outputs = ops.convert_to_numpy(network.model(inputs))
    np.testing.assert_allclose(network.targets(network.estimate(1e6 * signals)), outputs, atol=1e-5)


def test_targets_run_from_0_to_1_over_each_range():
    network = study.untrained_network("IR-bSSFP-B1", QUICK)
    corners = {"t1_ms": [10, 4000], "t2_ms": [3000, 1], "b0_hz": [0, 400], "b1": [0.5, 1.0]}
    np.testing.assert_allclose(network.targets(corners), [[0, 1, 0.5, 0], [1, 0, 1, 0.5]])


def test_m2_refuses_magnitudes():
    with pytest.raises(ValueError, match="M2 needs complex signals"):
        study.untrained_network("IR-bSSFP", QUICK).estimate(np.ones(1000))


def test_only_cosine_decay_changes_the_rate():
    def rates(optimizer):
        for step in (50, 525, 1000):
            optimizer.iterations.assign(step)
            yield float(optimizer.learning_rate)

    assert list(rates(adam(1e-3, 1000, cosine_decay=False))) == pytest.approx([1e-3] * 3)
    assert list(rates(adam(1e-3, 1000, cosine_decay=True))) == pytest.approx([1e-3, 5e-4, 0], abs=1e-9)


def test_a_network_learns_another_schedule_and_is_then_read_back(tmp_path, monkeypatch):
    monkeypatch.setenv("MRFNOTES_CACHE", str(tmp_path))
    network = study.paper_network("IR-FISP", TINY, noise="none", sequence=SHORT)
    truth = network.space.sample(300, seed=1)
    signals = mrf.simulate(SHORT, **truth)
    maps = network.estimate(signals)
    assert min(study.concordance(maps[name], truth[name]) for name in ("t1_ms", "t2_ms")) > 0.9
    assert network.losses.shape == (3, 2) and network.losses[-1, 1] < network.losses[0, 1]

    def not_again(*args, **kwargs):
        raise RuntimeError("trained again")

    monkeypatch.setattr(PaperNetwork, "train", not_again)
    again = study.paper_network("IR-FISP", TINY, noise="none", sequence=SHORT)
    np.testing.assert_array_equal(again.estimate(signals)["t2_ms"], maps["t2_ms"])
    np.testing.assert_array_equal(again.losses, network.losses)
    slower = {"M1": TINY.networks["M1"] | {"learning_rate": 1e-5}}
    same = {"name": "IR-FISP", "profile": TINY, "noise": "none", "sequence": SHORT}
    for change in [
        {"noise": "fixed"},
        {"sampling": "grid"},
        {"seed": 1},
        {"sequence": replace(SHORT, ti_ms=20.0)},
        {"profile": replace(TINY, networks=slower)},
        {"profile": replace(TINY, set_share=0.03)},
    ]:
        with pytest.raises(RuntimeError, match="trained again"):
            study.paper_network(**same | change)


def test_a_training_holds_its_set_once_and_then_frees_it():
    network, process, held = study.untrained_network("IR-bSSFP", QUICK), psutil.Process(), []
    tissues, set_bytes = network.space.sample(80_000, seed=0), 80_000 * 8 * network.sequence.pulses
    network.train(
        tissues,
        network.space.sample(10, seed=1),
        "none",
        **{"epochs": 1, "steps_per_epoch": 2, "batch": 8, "learning_rate": 1e-3, "cosine_decay": False},
        pause=lambda: held.append(process.memory_info().rss),
    )
    assert (held[0] - process.memory_info().rss) / set_bytes == pytest.approx(1, abs=0.4)
