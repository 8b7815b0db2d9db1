"""One training of M1 or M2. It runs in legs, here or on a worker, and the cache keeps the end of each."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from ..physics.sequence import PulseSequence
from ..physics.space import Space
from ..resources import write_atomically
from .cache import entry, read_entry

if TYPE_CHECKING:
    from ..estimators.paper_networks import PaperNetwork

#: Each leg first simulates its set. It goes on until that is no more than this share of its time.
SET_UP_SHARE = 0.05

_KERAS = threading.Lock()  # a Dask worker has several threads, but Keras has one global state


@dataclass(frozen=True, eq=False)
class Training:
    """All that decides a network's weights. ``settings`` is a profile's entry for M1 or M2."""

    sequence: PulseSequence
    space: Space
    tissues: dict[str, np.ndarray]
    test_tissues: dict[str, np.ndarray]
    noise: str
    settings: dict[str, Any]
    seed: int = 0
    leg_s: float = 60.0  # the shortest leg, which changes no weight

    @cached_property
    def path(self) -> Path:
        """The file in the cache: a checkpoint, until the finished network replaces it."""
        described = {"sequence": self.sequence.as_dict(), "space": self.space.as_dict()}
        names = ("tissues", "test_tissues", "noise", "settings", "seed")
        return entry(described | {name: getattr(self, name) for name in names})

    @property
    def memory_bytes(self) -> float:
        """The peak memory of a process that runs a leg: Keras, the set, and three copies of the test set."""
        examples = len(self.tissues["t1_ms"]) + 3 * len(self.test_tissues["t1_ms"])
        return 1.6e9 + 8 * self.sequence.pulses * examples

    def state(self) -> bytes:
        """Return what the last leg left in the cache, or nothing."""
        return read_entry(self.path, _undamaged) or b""

    def keep(self, state: bytes) -> None:
        with write_atomically(self.path) as temporary:
            temporary.write_bytes(state)

    def steps_left(self, state: bytes) -> int:
        done = len(np.load(BytesIO(state))["losses"]) if state else 0
        return (self.settings["epochs"] - done) * self.settings["steps_per_epoch"]

    def network(self) -> PaperNetwork:
        """Return the trained network, first running in this process whatever legs the cache lacks."""
        state = self.state()
        with tqdm(total=self.steps_left(state), unit="step", leave=False, delay=30) as progress:
            while self.steps_left(state):
                state = self.leg(state)
                self.keep(state)
                progress.update(progress.total - progress.n - self.steps_left(state))
        return self._restored(state)

    def leg(self, state: bytes) -> bytes:
        """Train on from ``state`` for a while, and return the new state. No file is read or written."""
        with _KERAS:
            network, start, ends = self._restored(state), monotonic(), []

            def pause() -> bool:
                ends.append(monotonic() - start)
                set_up_s = ends[0] - np.diff(ends).mean() if len(ends) > 1 else 0
                return ends[-1] >= max(self.leg_s, set_up_s / SET_UP_SHARE)

            self._train(network, pause)
            network.save(saved := BytesIO())
        return saved.getvalue()

    def step_seconds(self) -> float:
        """Return the time of a step here, with its share of the test loss, from a second or more of them."""
        tested_per_step = len(self.test_tissues["t1_ms"]) / self.settings["steps_per_epoch"]
        for steps in (30, 300, 3000):
            trial = replace(
                self,
                tissues={name: values[:2000] for name, values in self.tissues.items()},
                test_tissues=self.space.sample(1 + int(steps * tested_per_step), seed=0),
                settings=self.settings | {"epochs": 3, "steps_per_epoch": steps},
            )
            ends: list[float] = []
            with _KERAS:
                trial._train(trial._restored(b""), lambda ends=ends: ends.append(monotonic()))
            if ends[-1] - ends[0] > 1:  # the first epoch also compiles
                break
        return (ends[-1] - ends[0]) / (2 * steps)

    def _restored(self, state: bytes) -> PaperNetwork:
        from ..estimators.paper_networks import PaperNetwork

        network = PaperNetwork(self.sequence, self.space, self.settings["hidden"], self.seed)
        return network.load(BytesIO(state)) if state else network

    def _train(self, network: PaperNetwork, pause: Any) -> None:
        settings = {name: value for name, value in self.settings.items() if name != "hidden"}
        network.train(self.tissues, self.test_tissues, self.noise, **settings, pause=pause)


def _undamaged(path: Path) -> bytes:
    state = path.read_bytes()
    dict(np.load(BytesIO(state)))  # reading each array tests its checksum
    return state
