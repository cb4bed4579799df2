import math
from datetime import UTC, datetime

import pytest

from tests.footage import encode_cached
from vcdstream.library import Library
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.model.records import Span
from vcdstream.pipeline import Pipeline, run_pipeline
from vcdstream_daemon.archive.checkpoint import LookbackCheckpoint
from vcdstream_daemon.archive.lookback_pass import LookbackPass
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.ingest.pipeline_recorder import PipelineRecorder
from vcdstream_daemon.settings import load_settings

CLOCK_ORIGIN = datetime(2026, 3, 1, 18, tzinfo=UTC).timestamp()


class LookbackHarness:
    """Runs the daemon's components synchronously on a real store."""

    def __init__(self, store, data_directory):
        self.store, self.library = store, Library(store.shelf)
        self.settings = load_settings(data_dir=data_directory, disk_floor_gb=0)
        self.archive_directory = DiskBudget.from_settings(self.settings).archive_directory
        self.checkpoint = LookbackCheckpoint(store, "here")

    def monitor_file(self, path, source="five", origin=CLOCK_ORIGIN, edition=""):
        def to_datetime(seconds):
            return origin and datetime.fromtimestamp(origin + seconds, UTC)

        recorder = PipelineRecorder(
            source, self.settings, self.store, to_datetime, live=bool(origin), edition=edition
        )
        pipeline = Pipeline(source, self.store.shelf)
        self.library.searcher.refresh_indexes()
        with open_media(path) as media_input:
            for result in run_pipeline(
                read_packets(media_input), pipeline, self.library.searcher.handle_request
            ):
                recorder.record_progress(pipeline, result)
        assert recorder.close()

    def add_reference(self, clip, reference_id, suffix=".mp4"):
        return self.library.add(encode_cached(clip, suffix), reference_id).reference

    def run_pass(self, *references, resume=False, max_blocks=math.inf):
        """Return the number of blocks that the pass read."""
        if not resume:
            self.checkpoint.begin_pass(references)
        count = 0
        for count, _ in enumerate(
            LookbackPass(self.settings, self.store, self.checkpoint, references).run(), 1
        ):
            if count >= max_blocks:
                break
        return count

    def get_logged_airings(self):
        entries = self.store.log.iter_entries()
        return [(entry.airing.reference, entry.airing.extent, entry.found_by) for entry in entries]

    def get_boundaries(self):
        return [
            boundary
            for entry in self.store.log.iter_entries()
            for boundary in entry.airing.source_span
        ]

    def is_searched(self, reference_id, start, end):
        span = Span(CLOCK_ORIGIN + start, CLOCK_ORIGIN + end)
        return self.store.coverage.get_spans_searched_for_reference("five", reference_id, span) == [
            span
        ]


@pytest.fixture
def harness(store, tmp_path):
    return LookbackHarness(store, tmp_path)
