"""Property test: each spliced advert is found once, or lies in a recorded gap."""

import pytest

from tests.splices import DELIVERIES, build_library, classify_adverts, draw_feed, serve_parts
from tests.stream_servers import ScriptedHttpServer

ADVERT_COUNT = 3


@pytest.fixture(scope="module")
def library():
    return build_library(ADVERT_COUNT)


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_each_spliced_advert_is_found_once_or_lies_in_a_gap(library, delivery):
    parts, gaps = draw_feed(1, delivery, ADVERT_COUNT, ADVERT_COUNT, encoding_count=1)
    with ScriptedHttpServer() as server:
        outcomes = classify_adverts(
            serve_parts(server, parts, delivery, gaps), parts, gaps, library
        )
    assert set(outcomes) <= {"found", "in a gap"}
