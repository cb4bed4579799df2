import pytest

from tests.schedules.schedule import build_library
from vcdstream.media.synthetic import generate_clip


@pytest.fixture(scope="session")
def advert():
    return generate_clip(101, 8)


@pytest.fixture(scope="session")
def spot():
    return generate_clip(102, 4)


@pytest.fixture(scope="session")
def advert_library(advert, spot):
    """A library that tests must not modify."""
    return build_library(advert=advert, spot=spot)
