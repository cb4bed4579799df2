"""Results do not depend on a copy's position, nor on whether the feed is a file or live."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.footage import make_feed_file
from tests.schedules.schedule import (
    approx_airings,
    scan_sorted,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.pipeline import Pipeline, run_pipeline


@pytest.mark.parametrize(
    ("start", "keyframe_interval_seconds"),
    [(0.04, 2), (0.96, 1), (1.96, 2), (2.0, 2), (2.04, 2), (1.52, 10)],
)
def test_boundaries_are_independent_of_keyframe_position(
    advert_library, advert, start, keyframe_interval_seconds
):
    airings = scan_synthetic_feed(
        advert_library,
        start,
        advert.cut_interval(2, 5),
        1.5,
        audio=None,
        keyframe_interval_seconds=keyframe_interval_seconds,
    )
    assert [(a.reference, *a.source_span, *a.reference_span) for a in airings] == approx_airings(
        ("advert", start, start + 3, 2, 5)
    )


@pytest.fixture(scope="module")
def feed(advert, spot):
    return make_feed_file(
        1.32, spot, advert.cut_interval(0, 6), 1, suffix=".ts", keyframe_interval_seconds=2
    )


EXPECTED_AIRINGS = approx_airings(
    ("spot", "full", 1.32, 5.32, 0), ("advert", "partial", 5.32, 11.32, 0)
)


@pytest.mark.parametrize("step", [0.3, 0.5, 2.0])
def test_results_are_independent_of_step_size(advert_library, feed, step):
    with open_media(feed) as media_input:
        steps = run_pipeline(
            read_packets(media_input),
            Pipeline("feed", advert_library.reference_store),
            advert_library.searcher.handle_request,
            step,
        )
        ends = [event for step in steps for event in step.events if event.event == "end"]
    assert (
        summarize_airings(sorted(ends, key=lambda airing: airing.source_start)) == EXPECTED_AIRINGS
    )


def test_stream_and_file_give_equal_results(advert_library, feed):
    class ChunkedHandler(BaseHTTPRequestHandler):
        """A stream of unknown length, which is not seekable."""

        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (feed.stat().st_size, feed.read_bytes()))

    with ThreadingHTTPServer(("127.0.0.1", 0), ChunkedHandler) as server:
        thread = Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        try:
            live = scan_sorted(advert_library, f"http://127.0.0.1:{server.server_port}/{feed.name}")
        finally:
            server.shutdown()
            thread.join()
    recorded = scan_sorted(advert_library, feed)
    assert summarize_airings(recorded) == EXPECTED_AIRINGS
    assert summarize_airings(live) == approx_airings(*summarize_airings(recorded), tolerance=0.05)
    assert [a.media for a in live] == [a.media for a in recorded]
