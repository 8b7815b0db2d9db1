"""The tissue parameters, and the checks that every number from a user goes through."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

#: The tissue parameters, in the order in which the kernels take them.
PARAMETERS = ("t1_ms", "t2_ms", "b0_hz", "b1", "inversion_efficiency", "diffusion_um2_per_ms")


def unmasked(values: ArrayLike) -> np.ndarray:
    """Return a plain array with NaN for masked numbers, where ``np.asarray`` would bare what lies beneath."""
    array = np.ma.array(values, subok=False)
    return (
        np.where(array.mask, np.nan, array.data)
        if array.mask.any() and array.dtype.kind in "iufc"
        else array.data
    )


def real_values(name: str, values: ArrayLike) -> np.ndarray:
    """Return a float64 copy of ``values``, which must be real and finite."""
    try:
        array = unmasked(values)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal lengths") from None
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers, not {values!r:.60}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinite values, or masked ones")
    return array.astype(np.float64)


def require(name: str, values: np.ndarray, allowed: np.ndarray, rule: str) -> None:
    """Raise a ValueError that shows the first of ``values`` that is not ``allowed``."""
    if not allowed.all():
        raise ValueError(f"{name} must be {rule}, but holds {values[~allowed][0]:g}")


def check_names(names: Iterable[str]) -> None:
    """Raise a ValueError for a name that is no tissue parameter."""
    for name in names:
        if name not in PARAMETERS:
            raise ValueError(f"unknown parameter {name!r}; the parameters are {', '.join(PARAMETERS)}")


def tissue_values(name: str, values: ArrayLike) -> np.ndarray:
    """Return a tissue parameter's values as float64, after checking that they are physical."""
    check_names([name])
    array = real_values(name, values)
    if name in ("t1_ms", "t2_ms"):
        require(name, array, array > 0, "positive")
    elif name == "b1":
        require(name, array, (array >= 0) & (array <= 10), "a ratio from 0 to 10 (not per cent)")
    elif name == "inversion_efficiency":
        require(name, array, (array >= 0) & (array <= 1), "from 0 to 1")
    elif name == "diffusion_um2_per_ms":
        require(name, array, (array >= 0) & (array <= 100), "from 0 to 100 (free water has 3)")
    return array
