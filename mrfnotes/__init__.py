"""Parameter estimation for MR fingerprinting: the helper behind the mrfnotes book."""

from importlib import import_module
from typing import Any

# Each name loads its module on first use, which keeps `import mrfnotes` quick.
_MODULES = {
    "PulseSequence": "physics.sequence",
    "paper_sequence": "physics.schedules",
    "simulate": "physics.simulate",
    "Space": "physics.space",
    "cramer_rao_sd": "physics.bound",
    "Dictionary": "estimators.dictionary",
    "train": "estimators.hybrid",
    "load_estimator": "estimators.hybrid",
    "benchmark": "study.benchmarking",
    "read_sequence": "files.sequence_file",
    "map_scan": "mapping",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mrfnotes' has no attribute {name!r}")
    return getattr(import_module(f"mrfnotes.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
