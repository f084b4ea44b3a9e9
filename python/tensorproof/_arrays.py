"""Prepares the inputs that the engine cannot read as they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def plain(value: Any, declared: np.dtype[Any] | None) -> NDArray[Any]:
    """A row-major array in the machine's byte order. Only Python's own numbers take the declared type."""
    array = np.asarray(value)
    if declared is not None and not hasattr(value, "dtype"):
        loses_fractions = array.size > 0 and array.dtype.kind == "f" and declared.kind in "biu"
        if not loses_fractions and array.dtype.kind in "biuf":
            array = np.asarray(value, dtype=declared)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.asarray(array, dtype=native, order="C")
