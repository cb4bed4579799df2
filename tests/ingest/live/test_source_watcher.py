"""`SourceWatcher` with the real pipeline and a real Redis."""

import re
import signal
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest
from redis import ConnectionError

from tests.app.harness import DaemonProcess
from tests.stream_servers import TransportStreamFile, run_ffmpeg, wait_until
from vcdstream.library import Library
from vcdstream.media import synthetic
from vcdstream.methods.profiles import DEFAULT_PROFILE
from vcdstream.model.records import Span
from vcdstream.store import Store
from vcdstream.store.log import AiringLog
from vcdstream.store.references import RedisReferenceStore
from vcdstream.store.source_state import SourceStateStore
from vcdstream_daemon.ingest import observer_group
from vcdstream_daemon.ingest.live import pending_writes
from vcdstream_daemon.ingest.live.packet_queue import CAUSE_OVERLOADED, PacketQueue
from vcdstream_daemon.ingest.live.source_watcher import SourceWatcher
from vcdstream_daemon.runtime.process_context import ProcessContext, make_series_key
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.settings.sources import Source
from vcdstream_daemon.workers.client import SearchUnavailableError

FRAME_SIZE = 320, 180
NOON = datetime(2027, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def advert_feed(tmp_path_factory):
    """20 s, with the advert from 4 to 16."""
    directory = tmp_path_factory.mktemp("show")
    advert = synthetic.generate_clip(2, 12, FRAME_SIZE)
    clip = synthetic.concatenate_clips(
        synthetic.generate_clip(3, 4, FRAME_SIZE), advert, synthetic.generate_clip(4, 4, FRAME_SIZE)
    )
    feed = TransportStreamFile(synthetic.write_clip(clip, directory / "show.ts"))
    feed.advert = synthetic.write_clip(advert, directory / "advert.mp4")
    return feed


@pytest.fixture
def library(store, advert_feed):
    library = Library(store.shelf)
    library.add(advert_feed.advert)
    return library


@pytest.fixture
def run_watcher(store, redis_url, library, data_dir):
    data_dir.mkdir()

    @contextmanager
    def run_watcher(url, search=library.searcher.handle_request, **options):
        settings = load_settings(data_dir=data_dir, redis_url=redis_url, queue_url=redis_url)
        process_context = ProcessContext(supervised=True)
        with closing(Store(redis_url)) as watcher_store:
            watcher = SourceWatcher(
                settings,
                Source(name="one", url=url),
                watcher_store,
                search,
                process_context,
                **options,
            )
            thread = threading.Thread(target=watcher.run)
            thread.start()
            try:
                yield process_context
            finally:
                process_context.stop_event.set()
                thread.join()

    return run_watcher


def read_events(store):
    return [SimpleNamespace(**record) for _, record in store.events.read_events("0")]


def read_event_types(store):
    return [event.event for event in read_events(store) if event.event != "update"]


def get_searched_spans(store):
    return store.coverage.get_searched_spans("one", Span(0, 2**33))


def get_status(store):
    return next(
        iter(store.live.list_statuses()), SimpleNamespace(state="", conditions=(), extra={})
    )


def serve_dated_hls(server, advert_feed, seconds, has_endlist=True):
    """Serve the given `seconds` of the feed as HLS dated from noon, and mark the rest as gaps."""
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXT-X-PROGRAM-DATE-TIME:2027-03-01T12:00:00Z"]
    for second in range(max(seconds) + 1):
        lines += ["#EXT-X-GAP"] * (second not in seconds) + ["#EXTINF:1,", f"{second}.ts"]
        server.responses[f"/{second}.ts"] = advert_feed.data[: 3 * 188] + advert_feed.get_bytes(
            second, second + 1
        )
    server.responses["/live.m3u8"] = "\n".join(lines + ["#EXT-X-ENDLIST"] * has_endlist).encode()
    return f"{server.url}/live.m3u8?token=s3cret"


def test_airing_has_clock_times_and_source_status_is_published(
    run_watcher, store, server, advert_feed
):
    with run_watcher(serve_dated_hls(server, advert_feed, range(20))) as process_context:
        wait_until(lambda: read_event_types(store) == ["start", "end"])
        wait_until(
            lambda: (
                get_status(store).state == "down" and get_status(store).extra["media_seconds"] > 19
            )
        )
        last_status, metrics = get_status(store), process_context.take_metrics_batch()
    airing = store.log.get_entry(read_events(store)[0].id).airing
    assert (airing.reference, airing.extent) == ("advert", "full")
    assert airing.started_at.timestamp() == pytest.approx(NOON + 4, abs=0.2)
    assert airing.ended_at.timestamp() == pytest.approx(NOON + 16, abs=0.2)
    assert get_searched_spans(store) == [pytest.approx((NOON, NOON + 20), abs=0.2)]
    assert (
        store.coverage.get_gaps("one", Span(NOON + 1, NOON + 30))[0].cause == "the stream has ended"
    )
    assert (last_status.url, last_status.detail) == (
        server.url,
        "the stream has ended",
    )
    assert metrics.counts[make_series_key("media_seconds_total", {"source": "one"})] > 15
    assert [name for (name, _), _ in metrics.observations] == ["alert_latency_seconds"]
    assert not store.live.list_statuses()


def test_airing_continues_across_a_gap(run_watcher, store, server, advert_feed):
    with run_watcher(serve_dated_hls(server, advert_feed, set(range(20)) - {10})):
        wait_until(lambda: "end" in read_event_types(store) and len(get_searched_spans(store)) == 2)
    assert read_event_types(store) == ["start", "end"]
    end = read_events(store)[-1]
    assert (end.reference_start, end.reference_end) == pytest.approx((0, 12), abs=0.3)
    [gap] = store.coverage.get_gaps("one", Span(NOON + 1, NOON + 15))
    assert gap == (pytest.approx((NOON + 10, NOON + 11), abs=0.2), "the playlist marks a gap")


def test_open_airing_is_closed_after_the_resume_timeout(
    run_watcher, store, server, advert_feed, monkeypatch
):
    monkeypatch.setattr(pending_writes, "RESUME_TIMEOUT_SECONDS", 0.2)
    with run_watcher(serve_dated_hls(server, advert_feed, range(11))):
        wait_until(lambda: read_event_types(store) == ["start", "end"])
    assert read_events(store)[-1].interrupted
    assert read_events(store)[-1].reference_end == pytest.approx(7, abs=0.5)


def test_stop_event_ends_the_open_airing(run_watcher, store, server, advert_feed):
    def send_and_stay_open(send):
        send(advert_feed.get_bytes(0, 12))
        server.closing.wait()

    with run_watcher(server.serve_in_sequence("/live", send_and_stay_open), timeout_seconds=90):
        wait_until(
            lambda: read_event_types(store) and get_status(store).extra.get("media_seconds", 0) > 9
        )
        assert read_event_types(store) == ["start"]
    assert read_event_types(store) == ["start", "end"]
    assert read_events(store)[-1].interrupted
    [span] = get_searched_spans(store)
    assert 9 < span.seconds < 12.2  # Packets that were still queued become a gap.
    [gap] = store.coverage.get_gaps("one", Span(span.end - 1, span.end + 9))
    assert gap.cause == "watching was stopped"


def test_no_result_is_lost_while_redis_and_workers_are_unavailable(
    run_watcher, library, store, server, advert_feed, monkeypatch
):
    search_failures, write_results = iter(range(5)), AiringLog.write_results

    def search(request):
        if next(search_failures, None) is not None:
            raise SearchUnavailableError("no worker answered")
        return library.searcher.handle_request(request)

    library.searcher.refresh_indexes(DEFAULT_PROFILE)

    def raise_connection_error(*_, **__):
        raise ConnectionError

    def fail_alternate_calls(read):
        call_numbers = count()
        return lambda *args: (read if next(call_numbers) % 2 else raise_connection_error)(*args)

    monkeypatch.setattr(AiringLog, "write_results", raise_connection_error)
    for name in ("get_by_version", "get_blobs"):
        monkeypatch.setattr(
            RedisReferenceStore, name, fail_alternate_calls(getattr(RedisReferenceStore, name))
        )
    with run_watcher(serve_dated_hls(server, advert_feed, range(20)), search):
        wait_until(lambda: get_status(store).extra.get("media_seconds", 0) > 19.5)
        assert not read_events(store)
        monkeypatch.setattr(AiringLog, "write_results", write_results)
        wait_until(
            lambda: read_event_types(store) == ["start", "end"] and get_searched_spans(store)
        )
    assert get_searched_spans(store) == [pytest.approx((NOON, NOON + 20), abs=0.2)]


def test_airing_is_closed_if_redis_loses_its_end(
    run_watcher, store, server, advert_feed, monkeypatch
):
    write_results = AiringLog.write_results

    def write_without_ends(log, source, airings, *args, **options):
        return write_results(
            log, source, [e for e in airings if e.event != "end"], *args, **options
        )

    def send_repeatedly(send):
        send(advert_feed.data)
        while not server.closing.is_set():
            advert_feed.send_paced(send, 16, 20, speed=4)

    monkeypatch.setattr(AiringLog, "write_results", write_without_ends)
    monkeypatch.setattr(pending_writes, "RESUME_TIMEOUT_SECONDS", 0.1)
    with run_watcher(server.serve_in_sequence("/live", send_repeatedly)):
        wait_until(lambda: read_event_types(store) == ["start", "end"])
        assert (read_events(store)[-1].interrupted, get_status(store).state) == (True, "up")


def test_queue_overflow_is_recorded_as_a_gap(run_watcher, library, store, server, advert_feed):
    packet_queue, search_allowed = PacketQueue(max_seconds=2), threading.Event()

    def search(request):
        search_allowed.wait()
        return library.searcher.handle_request(request)

    def send_repeatedly(send):
        while not server.closing.is_set():
            advert_feed.send_paced(send, 0, 20)

    with run_watcher(
        server.serve_in_sequence("/live", send_repeatedly), search, packet_queue=packet_queue
    ):
        wait_until(lambda: packet_queue.skipped_seconds > 3)
        assert sum(len(run.packets) for run in list(packet_queue.runs)) < 2.5 * (25 + 24)
        search_allowed.set()
        wait_until(
            lambda: (
                len(packet_queue.runs) == 1 and packet_queue.runs[0].clock.finalized_position > 3
            )
        )
        media_seconds = get_status(store).extra["media_seconds"]
        wait_until(lambda: get_status(store).extra["media_seconds"] > media_seconds + 1)
    first, *_, last = get_searched_spans(store)
    gaps = store.coverage.get_gaps("one", Span(first.start, last.end))
    assert (gaps[0].cause, gaps[0].span.seconds > 1) == (CAUSE_OVERLOADED, True)


def test_airings_stay_separate_in_a_feed_faster_than_real_time(
    run_watcher, store, server, advert_feed
):
    start_time = time.time()
    with run_watcher(server.serve_in_sequence("/live", lambda send: send(advert_feed.data * 2))):
        wait_until(lambda: read_event_types(store) == ["start", "end"] * 2)
    starts = [entry.airing.started_at.timestamp() for entry in store.log.iter_entries("one")]
    assert start_time - 40 < min(starts) <= max(starts) < time.time()


def test_codec_change_needs_no_reconnect(run_watcher, store, server, advert_feed, tmp_path, caplog):
    run_ffmpeg(
        "-i", advert_feed.path, "-c:a", "copy", "-c:v", "mpeg2video", "-q", 4, tmp_path / "other.ts"
    )
    other = (tmp_path / "other.ts").read_bytes()

    def send_and_switch(send):
        send(advert_feed.get_bytes(0, 3) + other)
        while not server.closing.is_set():
            TransportStreamFile(tmp_path / "other.ts").send_paced(send, 16, 20)

    with run_watcher(server.serve_in_sequence("/live", send_and_switch)):
        wait_until(
            lambda: any("video" in entry.airing.media for entry in store.log.iter_entries("one"))
        )
    assert "the picture stopped" not in caplog.text


def test_black_frozen_and_silent_conditions_are_reported(run_watcher, store, server, tmp_path):
    still = synthetic.generate_clip(5, 13, (160, 90)).freeze_frame()
    feed = TransportStreamFile(
        synthetic.write_clip(
            synthetic.concatenate_clips(still, synthetic.generate_black_clip(13, (160, 90))),
            tmp_path / "unhealthy.ts",
        )
    )

    def send_and_stay_open(send):
        send(feed.data)
        server.closing.wait()

    with run_watcher(
        server.serve_in_sequence("/live", send_and_stay_open), timeout_seconds=90
    ) as process_context:
        wait_until(lambda: set(get_status(store).conditions) == {"black", "silent"})
        gauges = process_context.take_metrics_batch().gauges
    assert gauges[make_series_key("source_condition", {"source": "one", "condition": "black"})] == 1
    seconds_by_condition = {
        condition: span.seconds
        for condition, span in store.coverage.get_unhealthy_intervals("one", Span(0, 2**33))
    }
    assert seconds_by_condition == pytest.approx({"frozen": 12, "black": 12, "silent": 12}, abs=1.5)


def test_observer_exceptions_do_not_stop_the_search(
    run_watcher, store, server, advert_feed, monkeypatch, caplog
):
    observed_airings = []
    failing_observer = SimpleNamespace(observe_step=lambda _: 1 / 0, close=lambda: 1 / 0)
    working_observer = SimpleNamespace(
        observe_step=lambda step: observed_airings.extend(step.airings), close=lambda: None
    )
    factories = [
        lambda *_: 1 / 0,
        lambda *_: failing_observer,
        lambda *_: None,
        lambda *_: working_observer,
    ]
    monkeypatch.setattr(observer_group, "OBSERVER_FACTORIES", factories)
    with run_watcher(serve_dated_hls(server, advert_feed, range(20))):
        wait_until(lambda: read_event_types(store) == ["start", "end"])
    assert {airing.id for airing in observed_airings} == {read_events(store)[0].id}
    assert caplog.text.count("an observer of one failed") == 2


def test_watcher_follows_a_switch_to_another_service(
    store, server, run_watcher, advert_feed, tmp_path
):
    other = ("-c", "copy", "-mpegts_start_pid", 900, "-mpegts_pmt_start_pid", 800)
    run_ffmpeg("-i", advert_feed.path, *other, "-mpegts_service_id", 9, tmp_path / "other.ts")

    def send_and_switch(send):
        send(advert_feed.get_bytes(0, 3))
        send((tmp_path / "other.ts").read_bytes())

    with run_watcher(server.serve_in_sequence("/live", send_and_switch)):
        wait_until(lambda: read_event_types(store) == ["start", "end"])
    assert read_events(store)[-1].extent == "full"


def test_daemon_restarts_a_crashed_source_and_exposes_no_secret(data_dir, server, advert_feed):
    server.responses["/live"] = lambda send: advert_feed.send_paced(send, 0, 20)
    url = server.url.replace("//", "//ann:s3cret@")
    with DaemonProcess(
        data_dir, f"one={url}/live?token=s3cret", f"{url}/missing?token=s3cret"
    ) as daemon:
        daemon.wait_until(lambda: daemon.get_metric("media_seconds_total", source="one"))
        [crashed] = [
            process
            for process in daemon.find_processes("vcdstream: source")
            if "one" in " ".join(process.cmdline())
        ]
        crashed.send_signal(signal.SIGSEGV)
        daemon.wait_until(lambda: server.get_requested_paths().count("/live?token=s3cret") > 1)
        daemon.wait_until(
            lambda: daemon.get_metric("source_up", source="one") and "404" in daemon.log
        )
        outputs = [daemon.http_get(path).text for path in ("/metrics", "/", "/api/v1/sources")]
        outputs += [
            " ".join(process.cmdline()) for process in (daemon.process, *daemon.get_descendants())
        ]
        daemon.stop_and_verify()
    assert "s3cret" not in "".join([*outputs, daemon.log])


def test_ended_playlist_is_not_logged_again_after_a_restart(
    run_watcher, store, server, advert_feed
):
    url = serve_dated_hls(server, advert_feed, range(20))
    server.responses["/live.m3u8"] = re.sub(
        b"#EXT-X-PROGRAM.*", b"", server.responses["/live.m3u8"]
    )
    with run_watcher(url):
        wait_until(lambda: SourceStateStore(store.redis).get_checkpoint("one"))
    server.requests.clear()
    with run_watcher(url):
        wait_until(lambda: get_status(store).state == "down")
    assert read_event_types(store) == ["start", "end"]
    assert [path for path in server.get_requested_paths() if path.endswith(".ts")] == ["/19.ts"]
