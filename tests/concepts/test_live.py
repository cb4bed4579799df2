"""A live channel's tags, from the feed to the log, the metrics, the console and a webhook."""

import subprocess
import sys

import pytest

from tests.app.harness import DaemonProcess, LoopingChannel, open_private_store
from tests.benchmarks.sender import serve_channels
from tests.concepts.scenes import make_scene_clip
from tests.footage import make_feed_file
from vcdstream.model.records import Span
from vcdstream.store.concept_models import ConceptModelStore
from vcdstream.store.tags import TagStore


def test_live_source_is_tagged_and_chosen_concepts_raise_events(data_dir, model):
    station = LoopingChannel(
        make_feed_file(
            make_scene_clip("chart", 4),
            make_scene_clip("pitch", 4),
            make_scene_clip("text", 4),
            suffix=".ts",
        )
    )
    with open_private_store(data_dir) as store, serve_channels({"five": station}) as [source]:
        ConceptModelStore(store.redis).save_model(model.arrays)
        tags = TagStore(store.redis)
        with DaemonProcess(data_dir, source, "--tag", "five", "--concept-event", "Pitch") as daemon:
            daemon.wait_until(lambda: daemon.get_events("concept", state="end"))
            daemon.wait_until(lambda: daemon.get_metric("concept_seconds_total", concept="chart"))
            timeline = daemon.http_get("/api/v1/timelines/five").json()
            daemon.stop_and_verify()
        stored = tags.list_tags("five", Span(station.started_at - 5, station.started_at + 600))
        assert not tags.list_open_tags()

    start, end, *_ = events = daemon.get_events("concept")
    assert {event["concept"] for event in events} == {"pitch"}
    assert (start["state"], end["state"], start["id"]) == ("start", "end", end["id"])
    assert end in [tag.to_dict() for tag in stored]
    [pitch] = [tag for tag in stored if tag.id == end["id"]]
    assert (pitch.end - station.started_at) % 12 == pytest.approx(8, abs=2.5)
    assert {tag["label"] for tag in timeline["tags"]} == {"chart", "pitch"}


def test_sources_import_no_detector_unless_they_are_tagged():
    code = (
        "import sys, vcdstream_daemon.ingest.observer_group;"
        "print([m for m in sys.modules if m.startswith(('sklearn', 'vcdstream.concepts'))]);"
        "import vcdstream_daemon.concepts.live;"
        "print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\nFalse\n"
