"""Inverted lists: row indices grouped by an integer key, called their cell."""

import numpy as np

from vcdstream.util.arrays import Array, compile_kernel


@compile_kernel
def group_by_cell(cells: Array, cell_count: int) -> tuple[Array, Array]:
    """Counting sort. Return (starts, order): cell `c` has rows `order[starts[c]:starts[c + 1]]`."""
    starts = np.zeros(cell_count + 1, np.uint32)
    for cell in cells:
        starts[cell + 1] += 1
    for cell in range(cell_count):
        starts[cell + 1] += starts[cell]
    next_slots = starts[:-1].copy()
    order = np.empty(len(cells), np.uint32)
    for row, cell in enumerate(cells):
        order[next_slots[cell]] = row
        next_slots[cell] += 1
    return starts, order
