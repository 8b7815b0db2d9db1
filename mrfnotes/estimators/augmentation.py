"""The paper's three ways of adding noise during training, and the random draws behind each batch."""

from typing import NamedTuple

import numpy as np

STRATEGIES = ("none", "fixed", "variable")
FIXED_NOISE_SD = 0.01
VARIABLE_SNR = (2.0, 100.0)

#: The number of places in the pool of unit noise at which a batch's noise can start.
NOISE_STARTS = 2**23


class Draws(NamedTuple):
    """All that is random in one epoch; each array is shaped (steps, batch)."""

    rows: np.ndarray
    noise_sd: np.ndarray
    noise_start: np.ndarray  # the same along a batch


def strategy_noise_sd(strategy: str, rms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the total complex sigma that a strategy gives to signals of root-mean-square amplitude ``rms``.

    ``"none"`` gives 0 and ``"fixed"`` 0.01, with M0 = 1. ``"variable"`` gives each signal its own power SNR,
    uniform between 2 and 100 (Barbieri et al. 2018, section II-D).
    """
    if strategy not in STRATEGIES:
        raise ValueError(f"unknown noise strategy {strategy!r}; choose from {', '.join(STRATEGIES)}")
    if strategy == "variable":
        return rms / np.sqrt(rng.uniform(*VARIABLE_SNR, np.shape(rms)))
    return np.full(np.shape(rms), FIXED_NOISE_SD if strategy == "fixed" else 0.0)


def noise_pool(batch: int, pulses: int, seed: int) -> np.ndarray:
    """Return white Gaussian noise of unit complex variance, from which every batch cuts one stretch.

    Drawing a batch's noise afresh would cost more than a small network's training step. A stretch may start
    at any value, so the pool holds over eight million different noise vectors.
    """
    rng = np.random.default_rng([seed, 1])
    return rng.standard_normal(NOISE_STARTS + 2 * batch * pulses, np.float32) * np.float32(np.sqrt(0.5))


def draw_epoch(strategy: str, rms: np.ndarray, steps: int, batch: int, seed: int, epoch: int) -> Draws:
    """Return the examples of each step and their noise, for a set with amplitudes ``rms``.

    Each epoch has a generator of its own, so its number is all that a checkpoint has to keep.
    """
    rng = np.random.default_rng([seed, 2, epoch])
    rows = rng.integers(len(rms), size=(steps, batch), dtype=np.int32)
    start = rng.integers(NOISE_STARTS, size=(steps, 1), dtype=np.int32)
    noise_sd = strategy_noise_sd(strategy, rms[rows], rng).astype(np.float32)
    return Draws(rows, noise_sd, np.broadcast_to(start, rows.shape))
