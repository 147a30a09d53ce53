"""Aliases for the array types that pass between the layers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]


class NullableArray(NamedTuple):
    """A result column with a validity mask. Float columns need none, since NaN becomes NULL."""

    values: NDArray[Any]
    valid: BoolArray
