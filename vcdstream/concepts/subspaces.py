"""The sets of descriptors that support vector machines are trained on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vcdstream.concepts.descriptors import get_descriptor_family
from vcdstream.util.arrays import Array


class Subspace(NamedTuple):
    family: str
    """`global`, `local`, `pretrained`, or `all` of them."""
    bagged: bool
    """Whether its SVMs are trained on samples. Otherwise it is a baseline, trained on all."""
    weights: Array
    """The weight of each descriptor's distance. They add up to 1."""


def build_subspaces(descriptors: Sequence[str]) -> list[Subspace]:
    """Return baselines on all and on each family, and bagging on each layout and other kind."""
    families = np.array([get_descriptor_family(name) for name in descriptors])
    parts = np.array(
        [name.split("/")[get_descriptor_family(name) == "global"] for name in descriptors]
    )
    subspaces = [Subspace("all", False, compute_balanced_weights(descriptors))]
    for name in dict.fromkeys(families):
        subspaces.append(Subspace(str(name), False, _normalize_weights(families == name)))
    for part in dict.fromkeys(parts):
        subspaces.append(
            Subspace(str(families[parts == part][0]), True, _normalize_weights(parts == part))
        )
    return subspaces


def compute_balanced_weights(descriptors: Sequence[str]) -> Array:
    """Return descriptor weights that give each family the same total weight."""
    sizes = Counter(map(get_descriptor_family, descriptors))
    return _normalize_weights(
        np.array([1 / sizes[get_descriptor_family(name)] for name in descriptors])
    )


def _normalize_weights(weights: Array) -> Array:
    normalized: Array = (weights / weights.sum()).astype(np.float32)
    return normalized
