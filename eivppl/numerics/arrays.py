"""Names for the array types used throughout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The dtype is left open because NumPy's stubs lose it in most arithmetic.
type Array = NDArray[Any]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
