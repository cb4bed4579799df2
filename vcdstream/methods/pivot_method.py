"""The base class of the methods that search uint8 vectors in P-VCD's pivot index."""

from collections.abc import Iterator, Sequence

import numpy as np

from vcdstream.index import pivots
from vcdstream.methods.base import SampleT, SearchMethod
from vcdstream.methods.fitted import load_fitted_arrays
from vcdstream.util.arrays import Array, IndexArrays, Rows

PIVOT_COUNT = 16
NEIGHBOUR_COUNT = 6
_ROWS_PER_CANDIDATE = 1000
"""A search evaluates distances for 0.1% of the table (the paper's T), within the limits below."""
_MIN_CANDIDATES, _MAX_CANDIDATES = 1000, 4000
_MAX_BLOCKS_PER_SEARCH = 1024


class PivotMethod(SearchMethod[SampleT]):
    """Reference rows need the fields `vector` and `pivot_distances`.

    Every other field is copied into an index array of the same name.
    """

    temporal_radius = 0
    """The temporal distance is L1 over the vectors of a row and of this many rows on each side."""
    range_quantile = 0.001
    """The fraction of pairs of rows from different videos that are within the search radius."""

    def build_index(self, references: Sequence[Rows]) -> IndexArrays:
        radius, vector_length = self.temporal_radius, self.reference_dtype["vector"].itemsize
        row_counts = np.array([len(rows) for rows in references])
        reference_indices = np.repeat(np.arange(len(references)), row_counts)
        preceding_padding = 2 * radius * (np.cumsum(row_counts > 0) - 1)[reference_indices]
        row_indices = np.arange(len(reference_indices)) + preceding_padding
        vectors = [rows["vector"] for rows in references if len(rows)]
        if radius:  # Repeat each reference's first and last vectors to complete their windows.
            vectors = [np.pad(matrix, ((radius, radius), (0, 0)), "edge") for matrix in vectors]
        table = pivots.build_pivot_table(
            np.concatenate([rows["pivot_distances"] for rows in references]),
            row_indices * vector_length,
            reference_indices,
        )
        index = table._asdict() | {"vectors": np.concatenate(vectors).ravel()}
        for name in set(self.reference_dtype.names or ()) - {"pivot_distances", "vector"}:
            values: Array = np.concatenate([rows[name] for rows in references])
            index[name] = np.zeros((row_indices[-1] + 1, *values.shape[1:]), values.dtype)
            index[name][row_indices] = values
        return index

    def get_search_budget(self, row_count: int) -> tuple[int, int]:
        """Return the maximum blocks read and distances evaluated in a table of `row_count` rows."""
        candidates = min(max(row_count // _ROWS_PER_CANDIDATE, _MIN_CANDIDATES), _MAX_CANDIDATES)
        return _MAX_BLOCKS_PER_SEARCH, candidates

    def compute_pivot_distances(self, vector: Array) -> Array:
        model = load_fitted_arrays(self.name)
        return pivots.compute_pivot_distances(vector, model["pivots"], int(model["step"]))

    def find_nearest(
        self, index: IndexArrays, vector: Array, active_mask: Array
    ) -> Iterator[tuple[int, int, float]]:
        """Yield (reference index, row in the index's arrays, vote) for `vector`'s neighbours."""
        table = pivots.PivotTable(*(index[name] for name in pivots.PivotTable._fields))
        model = load_fitted_arrays(self.name)
        quantisation_step, max_distance = int(model["step"]), int(model["reach"])
        vector = vector.copy()
        table_rows, distances = pivots.find_nearest(
            table,
            index["vectors"],
            active_mask,
            vector,
            self.compute_pivot_distances(vector),
            quantisation_step,
            max_distance,
            NEIGHBOUR_COUNT,
            *self.get_search_budget(len(table.vector_offsets)),
        )
        vector_length = self.reference_dtype["vector"].itemsize
        for rank, (row, distance) in enumerate(zip(table_rows, distances.tolist(), strict=True)):
            row_index = int(table.vector_offsets[row]) // vector_length
            vote = (1 - distance / max_distance) * (1 - rank / (NEIGHBOUR_COUNT + 1))
            yield int(table.reference_indices[row]), row_index, vote
