"""The networks M1 and M2 of Barbieri et al. 2018, and their training.

Only ``keras.ops`` is used, so the same code trains on TensorFlow and on JAX.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..physics.noise import add_noise, noise_sd_for_power_snr
from ..physics.sequence import PulseSequence
from ..physics.simulate import simulate
from ..physics.space import Space
from .augmentation import Draws, draw_epoch, noise_pool, strategy_noise_sd
from .backend import adopt, keras
from .base import Estimator, Maps

ops = keras.ops
type Tensor = Any  # of whichever backend Keras runs on

_CHUNK = 8192


def as_channels(signals: np.ndarray) -> Tensor:
    """Return (examples, 2 × pulses): the real parts, then the imaginary parts."""
    return ops.concatenate([signals.real, signals.imag], axis=1)


def network_input(channels: Tensor, magnitude: bool) -> Tensor:
    """Return the magnitudes (M1) or both channels (M2), scaled to unit norm."""
    if magnitude:
        real, imaginary = ops.split(channels, 2, axis=1)
        channels = ops.sqrt(ops.square(real) + ops.square(imaginary))
    return channels * ops.rsqrt(ops.sum(ops.square(channels), axis=1, keepdims=True))


def noisy_batch(
    channels: Tensor, pool: Tensor, rows: Tensor, noise_sd: Tensor, noise_start: Tensor
) -> Tensor:
    """Return one step's examples with their noise, given that step's row of each array in ``Draws``."""
    clean = ops.take(channels, rows, axis=0)
    noise = ops.slice(pool, [noise_start[0]], [ops.shape(clean)[0] * channels.shape[1]])
    return clean + noise_sd[:, None] * ops.reshape(noise, ops.shape(clean))


class PaperNetwork(Estimator):
    """M1 (FISP, magnitude input) or M2 (bSSFP, complex input), untrained until ``train`` or ``load``.

    ``hidden`` lists the widths of the ReLU layers. The linear output layer has one neuron for each range in
    ``space``, and learns that parameter scaled to [0, 1]. Estimates are not clipped to the ranges.
    """

    _batch_values = 2**22  # larger batches cost memory and gain no speed

    def __init__(self, sequence: PulseSequence, space: Space, hidden: Sequence[int], seed: int = 0) -> None:
        self.sequence, self.space, self.seed = sequence, space, seed
        self.magnitude = sequence.kind == "fisp"
        self._low, self._high = np.array(list(space.ranges.values()), np.float32).T
        #: (epochs, 2): the mean training loss during each epoch, and the test loss at its end.
        self.losses = np.empty((0, 2))
        self._adam_state: list[np.ndarray] = []

        widths = [*hidden, len(space.ranges)]
        seeds = np.random.default_rng(seed).integers(2**31, size=len(widths))
        self.model = keras.Sequential(
            [keras.Input((sequence.pulses * (1 if self.magnitude else 2),))]
            + [
                keras.layers.Dense(
                    width,
                    activation="relu" if depth < len(hidden) else None,
                    kernel_initializer=keras.initializers.GlorotUniform(int(seeds[depth])),
                )
                for depth, width in enumerate(widths)
            ]
        )

    @property
    def nbytes(self) -> int:
        """The size of the weights."""
        return 4 * self.model.count_params()

    def targets(self, tissues: Maps) -> np.ndarray:
        """Return what the output layer should give for these tissues: (examples, unknowns), in [0, 1]."""
        values = np.stack([tissues[name] for name in self.space.ranges], axis=1, dtype=np.float32)
        return (values - self._low) / (self._high - self._low)

    def parameters(self, outputs: np.ndarray) -> Maps:
        """Undo ``targets``."""
        return dict(zip(self.space.ranges, (self._low + outputs * (self._high - self._low)).T, strict=True))

    def _fit(self, rows: np.ndarray, known: Maps, noise_sd: np.ndarray | None) -> Maps:
        if not (self.magnitude or np.iscomplexobj(rows)):
            raise ValueError("M2 needs complex signals, but these are real")
        # The rows have unit norm already, which is all that network_input would add.
        inputs = np.abs(rows) if self.magnitude else as_channels(rows)
        return self.parameters(ops.convert_to_numpy(self.model(inputs)))

    def simulated(self, tissues: Maps) -> tuple[Tensor, np.ndarray]:
        """Return the tissues' noiseless signals as channels, and the root-mean-square amplitude of each."""
        count, pulses = len(tissues["t1_ms"]), self.sequence.pulses
        # A set can be 8 GB, so it is written once, into memory that the backend can take as it is.
        memory = np.empty(count * 2 * pulses + 16, np.float32)
        channels = memory[-memory.ctypes.data % 64 // 4 :][: count * 2 * pulses].reshape(count, 2 * pulses)
        rms = np.empty(count)
        for start in range(0, count, _CHUNK):
            part = slice(start, start + _CHUNK)
            signals = simulate(self.sequence, **{name: values[part] for name, values in tissues.items()})
            channels[part, :pulses], channels[part, pulses:] = signals.real, signals.imag
            rms[part] = noise_sd_for_power_snr(signals, 1.0)
        return adopt(channels), rms

    def test_inputs(self, tissues: Maps, noise: str) -> Tensor:
        """Return the inputs on which the test loss is taken. Their noise is not from the pool."""
        signals = simulate(self.sequence, **tissues)
        rng = np.random.default_rng([self.seed, 3])
        noise_sd = strategy_noise_sd(noise, noise_sd_for_power_snr(signals, 1.0), rng)
        return network_input(as_channels(add_noise(signals, noise_sd, rng)), self.magnitude)

    def train(
        self,
        tissues: Maps,
        test_tissues: Maps,
        noise: str,
        *,
        epochs: int,
        steps_per_epoch: int,
        batch: int,
        learning_rate: float,
        cosine_decay: bool,
        pause: Callable[[], bool] = lambda: False,
    ) -> None:
        """Minimise the mean squared error with Adam, adding noise to each batch by the strategy ``noise``.

        ``pause`` is asked after each epoch whether to return early. The same call then goes on from there, in
        this network or in one that loads what it saves, and ends with the same weights as without the pause.
        """
        targets, test_targets = self.targets(tissues), self.targets(test_tissues)
        test_inputs = self.test_inputs(test_tissues, noise)
        channels, rms = self.simulated(tissues)
        pool = noise_pool(batch, self.sequence.pulses, self.seed)
        trainer = _Augmented(self.model, channels, pool, self.magnitude)
        del channels
        optimizer = adam(learning_rate, epochs * steps_per_epoch, cosine_decay)
        optimizer.build(self.model.trainable_variables)
        if self._adam_state:
            optimizer.set_weights(self._adam_state)
        trainer.compile(
            optimizer,
            loss="mean_squared_error",
            steps_per_execution=steps_per_epoch,
            # TensorFlow's XLA would compile the step again for every start in the noise pool.
            jit_compile=keras.backend.backend() == "jax",
        )
        for epoch in range(len(self.losses), epochs):
            draws = draw_epoch(noise, rms, steps_per_epoch, batch, self.seed, epoch)
            flat = Draws(*(values.ravel() for values in draws))
            log = trainer.fit(flat, targets[flat.rows], batch_size=batch, shuffle=False, verbose=0).history
            errors = ops.convert_to_numpy(self.model(test_inputs)) - test_targets
            self.losses = np.vstack([self.losses, [log["loss"][0], np.mean(errors**2)]])
            self._adam_state = [value.numpy() for value in optimizer.variables if epoch + 1 < epochs]
            if pause():
                break
        # Reference cycles would keep the backend's copy of the training set alive.
        del trainer
        keras.utils.clear_session()

    def save(self, file: Path | IO[bytes]) -> None:
        """Write the weights and the losses as ``.npz``, and Adam's state if the training is not over."""
        state: dict[str, Any] = {f"adam_{index}": value for index, value in enumerate(self._adam_state)}
        np.savez(file, *self.model.get_weights(), losses=self.losses, **state)

    def load(self, file: Path | IO[bytes]) -> PaperNetwork:
        """Take on what a network of the same shape saved."""
        with np.load(file) as stored:
            self.model.set_weights([stored[f"arr_{index}"] for index in range(len(self.model.weights))])
            self.losses = stored["losses"]
            self._adam_state = [stored[name] for name in stored.files if name.startswith("adam_")]
        return self


def adam(learning_rate: float, steps: int, cosine_decay: bool) -> keras.optimizers.Adam:
    """Return Adam at a constant rate, as in the paper, or with a short warm-up and a cosine decay to zero."""
    if not cosine_decay:
        return keras.optimizers.Adam(learning_rate)
    warm_up = steps // 20
    return keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(
            0.0, steps - warm_up, warmup_target=learning_rate, warmup_steps=warm_up
        )
    )


class _Augmented(keras.Model):
    """A network behind its training set, so that a step is sent only its draws and not its signals."""

    def __init__(self, network: keras.Model, channels: Tensor, pool: np.ndarray, magnitude: bool) -> None:
        super().__init__(name="augmented")
        self.network, self.magnitude = network, magnitude
        self.channels = keras.Variable(channels, trainable=False)
        self.pool = keras.Variable(pool, trainable=False)
        self.built = True

    def call(self, draws: Draws) -> Tensor:
        # JAX cannot slice a Keras variable. The set must stay one: TensorFlow would copy its value.
        noisy = noisy_batch(self.channels, self.pool.value, *draws)
        return self.network(network_input(noisy, self.magnitude))
