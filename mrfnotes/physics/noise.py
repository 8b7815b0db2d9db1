"""Complex white Gaussian noise, and the paper's two definitions of SNR.

``noise_sd`` is always σ of the complex noise as a whole: each channel has σ/√2.
"""

import numpy as np
from numpy.typing import ArrayLike

from mrfnotes.physics.values import real_values, require, unmasked


def noise_sd_for_power_snr(signals: np.ndarray, snr: ArrayLike) -> np.ndarray:
    """Return each signal's σ such that its mean power over σ² is ``snr`` (the paper's Eq. 1)."""
    power = np.vecdot(signals, signals).real / signals.shape[-1]
    return np.sqrt(power / _positive("snr", snr))


def noise_sd_for_amplitude_snr(amplitude: ArrayLike, snr: ArrayLike) -> np.ndarray:
    """Return σ such that ``amplitude`` over σ is ``snr`` (the paper's Eq. 2, as a plain ratio)."""
    return _positive("amplitude", amplitude) / _positive("snr", snr)


def add_noise(signals: np.ndarray, noise_sd: ArrayLike, seed: int | np.random.Generator) -> np.ndarray:
    """Return complex64 signals (..., pulses) with noise; ``noise_sd`` is one number, or one per signal."""
    sd = real_values("noise_sd", noise_sd)
    require("noise_sd", sd, sd >= 0, "zero or positive")
    channels = np.random.default_rng(seed).standard_normal((*signals.shape, 2), dtype=np.float32)
    channels *= (sd / np.sqrt(2)).astype(np.float32)[..., None, None]
    noisy = channels.view(np.complex64)[..., 0]
    noisy += unmasked(signals)
    return noisy


def _positive(name: str, values: ArrayLike) -> np.ndarray:
    array = real_values(name, values)
    require(name, array, array > 0, "positive")
    return array
