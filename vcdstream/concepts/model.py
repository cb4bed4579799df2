"""A trained model. It consists of arrays, and prediction does not need scikit-learn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vcdstream.concepts.descriptors import compute_descriptors
from vcdstream.concepts.distances import CHI_SQUARED, compute_distances
from vcdstream.concepts.image_reader import is_blank
from vcdstream.concepts.subspaces import compute_balanced_weights
from vcdstream.util.arrays import Array

_MAX_INLIER_DISTANCE_RATIO, _OUTLIER_MARGIN_SLOPE = 0.72, 2.5
"""An SVM's score is unreliable far from its examples. Beyond this share of a concept's `reach`, a
tag requires a margin, which grows by this many `usual` margins per additional `reach`."""


class ConceptPrediction(NamedTuple):
    """A model's output for one image, with one value for each concept."""

    margins: Array
    """The fused SVM scores, by which images are ranked."""
    scores: Array
    """From 0 to 1, and low for an image that is far from all examples."""


class ConceptModel:
    """All SVMs share one pass over the examples, so a further concept costs little.

    Its arrays, for d descriptors, n examples, c concepts and m SVMs:
    `concepts` [c], `descriptors` [d] and `network` are names, and `vocabulary/...` the codebooks;
    `examples/NAME` [n, length] and `labels` [n]; `scales` [2, d], each distance's mean;
    `exponents` [m, 2 * d], `weights` [m, n] and `owners` [m], the SVMs and their concepts;
    `biases` [c]; `slopes` [c] and `offsets` [c], from margins to log odds;
    `reach` [c], the distance between a concept's examples, and `usual` [c], their median margin.
    For reporting only: `precisions` [c] in cross-validation, and the mask of `kept` examples.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self._descriptors: list[str] = arrays["descriptors"].tolist()
        self._descriptor_weights = compute_balanced_weights(self._descriptors)
        self._vocabulary = select_prefixed_arrays(arrays, "vocabulary")
        self.network = str(arrays["network"])
        names: list[str] = arrays["concepts"].tolist()
        self._tagged_indices = [
            index for index, name in enumerate(names) if not name.startswith("_")
        ]
        self.concepts = [names[index] for index in self._tagged_indices]
        """The concepts that are tagged. One such as `_other` only provides negatives."""

    def predict_image(self, rgb: Array) -> ConceptPrediction:
        prediction = self.predict_descriptors(
            compute_descriptors(rgb, self._vocabulary, self.network)
        )
        return prediction._replace(scores=prediction.scores * (not is_blank(rgb)))

    def predict_descriptors(self, descriptors: Mapping[str, Array]) -> ConceptPrediction:
        arrays = self.arrays
        descriptor_distances = [
            compute_distances(descriptors[name][None], arrays[f"examples/{name}"])
            for name in self._descriptors
        ]
        scaled_distances = (
            np.concatenate(descriptor_distances, axis=1) / arrays["scales"][..., None]
        )
        kernels = np.exp(
            -arrays["exponents"] @ scaled_distances.reshape(-1, scaled_distances.shape[-1])
        )
        svm_scores = np.einsum("mn,mn->m", kernels, arrays["weights"])
        margins = np.bincount(arrays["owners"], svm_scores) + arrays["biases"]
        nearest_distances = np.full(len(margins), np.inf)
        np.minimum.at(
            nearest_distances,
            arrays["labels"],
            self._descriptor_weights @ scaled_distances[CHI_SQUARED],
        )
        required_margins = (
            _OUTLIER_MARGIN_SLOPE
            * arrays["usual"]
            * (nearest_distances / arrays["reach"] - _MAX_INLIER_DISTANCE_RATIO)
        )
        log_odds = arrays["slopes"] * margins + np.minimum(
            arrays["offsets"], -arrays["slopes"] * required_margins
        )
        return ConceptPrediction(
            margins[self._tagged_indices], (1 + np.tanh(log_odds[self._tagged_indices] / 2)) / 2
        )


def select_prefixed_arrays(arrays: Mapping[str, Array], name: str) -> dict[str, Array]:
    """Return the arrays whose keys start with `name/`, with that prefix removed."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
