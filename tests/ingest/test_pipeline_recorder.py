from dataclasses import replace
from datetime import UTC, datetime

import pytest

from vcdstream.model.records import Airing, Span
from vcdstream.pipeline import Pipeline, StepResult
from vcdstream_daemon.ingest.pipeline_recorder import PipelineRecorder
from vcdstream_daemon.ingest.stream_clock import StreamClock
from vcdstream_daemon.settings import load_settings

NOON = 1_800_000_000


def test_undecided_media_and_unreported_airing_parts_are_not_stored_as_searched(store, data_dir):
    clock = StreamClock()
    clock.record_stream_date(0, NOON)
    clock.record_arrival(100, NOON + 100)
    recorder = PipelineRecorder("five", load_settings(data_dir=data_dir), store, clock, live=True)
    pipeline = Pipeline("five", store.shelf)
    start_event = Airing("start", "1", "five", "advert", 2, 4, 0, 2)

    def record_and_get_searched_until(span, events, pending_time):
        recorder.record_progress(
            pipeline, StepResult(span.end, events, [span], [], [], 0, pending_time)
        )
        recorder.flush()
        return store.coverage.get_searched_spans("five", Span(NOON, NOON + 100))[-1].end - NOON

    assert record_and_get_searched_until(Span(0, 3), [], pending_time=2) == 2
    assert record_and_get_searched_until(Span(3, 4), [start_event], pending_time=2) == 4
    assert record_and_get_searched_until(Span(4, 9), [], pending_time=2) == 4
    assert (
        record_and_get_searched_until(
            Span(9, 10), [replace(start_event, event="end", source_end=8)], 10
        )
        == 10
    )
    recorder.close()


@pytest.mark.parametrize(
    ("source_span", "reference_start", "is_stopping", "expected"),
    [
        ((5, 10), 0, True, True),
        ((5, 10), 0, False, False),
        ((1, 5), 0, True, False),
        ((0, 5), 9, False, True),
    ],
)
def test_airing_cut_by_the_start_or_stop_of_monitoring_is_interrupted(
    store, data_dir, source_span, reference_start, is_stopping, expected
):
    def get_clock_time(position):
        return datetime.fromtimestamp(NOON + position, UTC)

    settings = load_settings(data_dir=data_dir, evidence=False)
    recorder = PipelineRecorder("five", settings, store, get_clock_time, live=True)
    end_event = Airing(
        "end", "1", "five", "advert", *source_span, reference_start, 14, extent="partial"
    )
    step = StepResult(10, [end_event], [Span(0, 10)], [], [], 0, 10)
    recorder.record_progress(Pipeline("five", store.shelf), step, is_stopping=is_stopping)
    recorder.close()
    entry = store.log.get_entry("1")
    assert (entry.airing.event, entry.interrupted) == ("end", expected)
