"""All descriptors of an image. Each is named `kind/layout`, and belongs to a family."""

from collections.abc import Mapping

import cv2

from vcdstream.concepts.distances import quantize_descriptor
from vcdstream.concepts.global_descriptors import (
    DESCRIPTOR_KINDS,
    LAYOUTS,
    compute_global_descriptors,
)
from vcdstream.concepts.local_descriptors import SIFT_VARIANTS, compute_local_descriptors
from vcdstream.concepts.pretrained import load_network
from vcdstream.util.arrays import Array

_YCRCB_BLUR_SIGMAS_PIXELS = 0.7, 2, 2


def list_descriptor_names(network: str = "") -> list[str]:
    names = [f"{kind}/{layout}" for kind in DESCRIPTOR_KINDS for layout in LAYOUTS]
    return names + [f"{form}/bag" for form in SIFT_VARIANTS] + ["network/features"] * bool(network)


def compute_descriptors(
    rgb: Array, vocabulary: Mapping[str, Array], network: str = ""
) -> dict[str, Array]:
    """Return the uint8 descriptors of an image of about 320x180 pixels."""
    blurred_rgb = blur_image(rgb)
    vectors = compute_global_descriptors(blurred_rgb) | compute_local_descriptors(
        blurred_rgb, vocabulary
    )
    if network:
        vectors["network/features"] = load_network(network)(rgb)
    return {name: quantize_descriptor(vector) for name, vector in vectors.items()}


def blur_image(rgb: Array) -> Array:
    """Remove the finest grain and colour detail, which differ between photographs and video."""
    planes = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))
    blurred = [
        cv2.GaussianBlur(plane, (0, 0), sigma)
        for plane, sigma in zip(planes, _YCRCB_BLUR_SIGMAS_PIXELS, strict=True)
    ]
    return cv2.cvtColor(cv2.merge(blurred), cv2.COLOR_YCrCb2RGB)


def get_descriptor_family(descriptor: str) -> str:
    return {"bag": "local", "features": "pretrained"}.get(descriptor.partition("/")[2], "global")
