"""Compares a frame with a still, over the cells that contain text or edges."""

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.video import grids
from vcdstream.matching.video.observations import StillObservation
from vcdstream.util.arrays import Array


def measure_still(luma: Array, still_grids: Array, homography: Array) -> StillObservation:
    """Compare `luma` with `still_grids`, a stack of one grid, at that grid's size."""
    shape = still_grids.shape[1:]
    cells = grids.compare_cells(grids.warp_and_bandpass([luma], homography, shape), still_grids)
    agreement, query_energy, still_energy = (values[0] for values in cells)
    on_screen_mask = grids.get_on_screen_mask(homography, *shape)
    edge_mask = still_energy > thresholds.STILL_EDGE_ENERGY
    matching_mask = edge_mask & on_screen_mask & (agreement > thresholds.MIN_STILL_CELL_AGREEMENT)
    edge_count, matching_count = int(edge_mask.sum()), int(matching_mask.sum())
    if not matching_count:
        return StillObservation(edge_count, 0)
    median_agreement = np.median(agreement[matching_mask])
    gain = np.median(query_energy[matching_mask] / still_energy[matching_mask])
    either_edge_mask = edge_mask | (query_energy > thresholds.STILL_EDGE_ENERGY * gain)
    compared_mask = either_edge_mask & on_screen_mask & _build_content_mask(*agreement.shape)
    agreement_limit = min(
        thresholds.MAX_STILL_DIFFERING_AGREEMENT,
        median_agreement - thresholds.MIN_STILL_AGREEMENT_DROP,
    )
    return StillObservation(
        edge_count,
        matching_count,
        differing_cell_count=int((compared_mask & (agreement < agreement_limit)).sum()),
        median_agreement=median_agreement,
        mean_agreement=float(agreement[matching_mask].mean()),
    )


def _build_content_mask(rows: int, columns: int) -> Array:
    """Return the cells outside the border, the top corners and the bottom strip."""
    overlay_rows = round(thresholds.STILL_OVERLAY_HEIGHT_SHARE * rows)
    divisor = thresholds.STILL_OVERLAY_WIDTH_DIVISOR
    mask = np.ones((rows, columns), bool)
    mask[-overlay_rows:] = mask[[0, -1]] = mask[:, [0, -1]] = False
    mask[:overlay_rows, : columns // divisor] = mask[:overlay_rows, -columns // divisor :] = False
    return mask
