from datetime import UTC, datetime
from itertools import count

import pytest

from tests.factories import NOON
from vcdstream.library import Library
from vcdstream.media import synthetic
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.pipeline import Pipeline, run_pipeline
from vcdstream_daemon.ingest.pipeline_recorder import PipelineRecorder
from vcdstream_daemon.settings import load_settings


class SourceHarness:
    """Runs a source's pipeline in this process. Each feed begins an hour after the previous."""

    def __init__(self, store, data_dir, media_directory):
        data_dir.mkdir()
        self.store, self.library, self._media_directory = (
            store,
            Library(store.shelf),
            media_directory,
        )
        self.settings = load_settings(data_dir=data_dir, redis_url=store.url, disk_floor_gb=0)
        self._feed_indices = count()

    def update_settings(self, **changes):
        self.settings = self.settings.model_copy(update=changes)

    def add_reference(self, clip, suffix=".mp4"):
        return self.library.add(
            synthetic.write_clip(clip, self._media_directory / f"ad{suffix}")
        ).reference

    def process_feed(self, *clips, suffix=".ts", should_abort=lambda events: False):
        """Return the stored events. Once `should_abort` is true, stop as a killed process would."""
        feed_index = next(self._feed_indices)
        feed = synthetic.write_clip(
            synthetic.concatenate_clips(*clips), self._media_directory / f"feed{feed_index}{suffix}"
        )

        return self.process_file(feed, feed_index, should_abort)

    def process_file(self, feed, feed_index=0, should_abort=lambda events: False):
        def to_utc(seconds):
            return datetime.fromtimestamp(NOON + 3600 * feed_index + seconds, UTC)

        pipeline, events = Pipeline("one", self.store.shelf), []
        self.recorder = PipelineRecorder("one", self.settings, self.store, to_utc, live=True)
        with open_media(feed) as media_input:
            for result in run_pipeline(
                read_packets(media_input), pipeline, self.library.searcher.handle_request
            ):
                events += self.recorder.record_progress(pipeline, result)
                if should_abort(events):
                    return events
        self.recorder.close()
        return events


@pytest.fixture
def harness(store, data_dir, tmp_path):
    return SourceHarness(store, data_dir, tmp_path)
