"""What the benchmarks of the simulator and the estimator share."""

import time
from collections.abc import Callable

import numpy as np

import mrfnotes as mrf
from mrfnotes.physics.noise import add_noise, noise_sd_for_power_snr


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the best wall time of several calls, after one that warms up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def brain_space(whole: mrf.Space) -> mrf.Space:
    """Return brain tissue, with the unknowns that the whole space has."""
    brain = {"t1_ms": (700, 1800), "t2_ms": (40, 120), "b0_hz": (-100, 100), "b1": (0.7, 1.3)}
    return mrf.Space(**whole.fixed, **{name: brain[name] for name in whole.ranges})


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def timed[Result](work: Callable[[], Result]) -> tuple[float, Result]:
    """Return the wall time of a single call, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def noisy_scan(sequence: mrf.PulseSequence, tissues: dict[str, np.ndarray]) -> np.ndarray:
    """Return complex signals at a power SNR of 10, with a global phase."""
    clean = mrf.simulate(sequence, **tissues) * np.complex64(np.exp(1j))
    return add_noise(clean, noise_sd_for_power_snr(clean, 10), seed=0)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"
