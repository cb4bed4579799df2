import cv2
import numpy as np
import pytest

from vcdstream.descriptors.views import FrameView
from vcdstream.methods.chunks import (
    COLOUR_DESCRIPTOR,
    EDGE_DESCRIPTOR,
    GREY_DESCRIPTOR,
    THUMBNAIL_DESCRIPTOR,
)


@pytest.mark.parametrize(
    "descriptor", [EDGE_DESCRIPTOR, GREY_DESCRIPTOR, COLOUR_DESCRIPTOR, THUMBNAIL_DESCRIPTOR]
)
def test_mirror_permutation_gives_descriptor_of_mirrored_view(descriptor):
    coarse = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    image = cv2.resize(coarse, (96, 72), interpolation=cv2.INTER_CUBIC)
    plain, mirrored = (
        descriptor.describe_view(
            FrameView(0, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), rgb, np.eye(3))
        )
        for rgb in (image, cv2.flip(image, 1))
    )
    assert plain[descriptor.mirror_permutation] == pytest.approx(mirrored, abs=0.006)
    assert plain != pytest.approx(mirrored, abs=0.05)
