"""Weights, pivots and projections, fitted once on varied footage by `tests/benchmarks/fit.py`.

They are part of the store's format: a library of one clip must work as well as one of 10,000, and
an index must be derivable from the stored rows alone. In a pivot method's file, `step` is the
quantisation step of pivot distances and `reach` is the maximum distance of a neighbour.
"""

from functools import cache
from pathlib import Path

import numpy as np

from vcdstream.util.arrays import IndexArrays

FITTED_DIRECTORY = Path(__file__).parent


@cache
def load_fitted_arrays(name: str) -> IndexArrays:
    with np.load(FITTED_DIRECTORY / f"{name}.npz") as arrays:
        return dict(arrays)
