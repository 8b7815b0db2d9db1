"""What the BIDS sidecar beside an image says about it."""

import json
from pathlib import Path

from .errors import reading


def sidecar_of(image: Path) -> Path:
    return (image.with_suffix("") if image.suffix.lower() == ".gz" else image).with_suffix(".json")


def stated(image: Path, key: str) -> str:
    """Return the sidecar's value for ``key`` as lower-case text, which is empty if it has none."""
    if not (sidecar := sidecar_of(image)).is_file():
        return ""
    with reading(sidecar):
        # As pairs, so that a key that is given twice shows. Objects are then tuples, and arrays lists.
        pairs = json.loads(sidecar.read_text(encoding="utf-8-sig"), object_pairs_hook=tuple)
        if not isinstance(pairs, tuple):
            raise ValueError("a sidecar must hold one JSON object")
        given = [value for name, value in pairs if name.strip().lower() == key.lower() and value is not None]
        values = {str(value).strip().lower() for value in given}
        if len(values) > 1:
            raise ValueError(f"{key} is given twice, as {' and '.join(sorted(values))}")
    return values.pop() if values else ""
