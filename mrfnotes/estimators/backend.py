"""Keras, imported quietly. Import this module only where a network is about to be used: it takes seconds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

__all__ = ["Tensor", "adopt", "keras", "on_gpu"]

type Tensor = Any  # of whichever backend Keras runs on


@contextmanager
def _native_stderr_muted() -> Iterator[None]:
    """Drop what C++ code prints: TensorFlow's greeting comes before any log level applies."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if not find_spec("tensorflow") and find_spec("jax"):
    os.environ.setdefault("KERAS_BACKEND", "jax")
# Both would take nearly all of a GPU's memory at the start, and leave none for a second process.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
with _native_stderr_muted():
    import keras


def adopt(array: np.ndarray) -> Tensor:
    """Return a tensor on the memory of an array that is aligned to 64 bytes, which must not change after."""
    if keras.backend.backend() != "tensorflow":
        return keras.ops.convert_to_tensor(array)
    from tensorflow.experimental import dlpack  # its convert_to_tensor makes two copies

    return dlpack.from_dlpack(array.__dlpack__())


def on_gpu() -> bool:
    """Return whether Keras has a GPU, on which it then trains."""
    if keras.backend.backend() != "tensorflow":
        return keras.distribution.list_devices()[0].startswith("gpu")
    from tensorflow import config

    return bool(config.list_physical_devices("GPU"))
