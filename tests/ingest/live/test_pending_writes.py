import pytest
from redis import ConnectionError

from vcdstream.model.records import Airing, Span
from vcdstream.pipeline import Pipeline, StepResult
from vcdstream.store.log import AiringLog
from vcdstream_daemon.ingest import observer_group
from vcdstream_daemon.ingest.live.pending_writes import PendingWrites
from vcdstream_daemon.ingest.pipeline_recorder import PipelineRecorder
from vcdstream_daemon.settings import load_settings


@pytest.fixture
def pending_writes(store):
    return PendingWrites("one", store)


@pytest.fixture
def record_run(store, data_dir, pending_writes, monkeypatch):
    """Return a function that records a pipeline run with one event for each given type."""
    monkeypatch.setattr(observer_group, "OBSERVER_FACTORIES", [])
    settings = load_settings(data_dir=data_dir)

    def record_run(id, *event_types):
        pending_writes.recorder = recorder = PipelineRecorder(
            "one",
            settings,
            store,
            lambda _: None,
            live=True,
            write_buffer=pending_writes.write_buffer,
        )
        events = [Airing(event_type, id, "one", id, 2, 4, 0, 2) for event_type in event_types]
        progress = StepResult(5, events, [Span(0, 5)], [], [], 0, 5)
        recorder.record_progress(Pipeline("one", store.shelf), progress)
        pending_writes.end_recorder()

    return record_run


def raise_connection_error(*_, **__):
    raise ConnectionError


def test_results_of_an_ended_run_are_stored_before_those_of_the_next(
    store, pending_writes, record_run, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(AiringLog, "write_results", raise_connection_error)
        record_run("a", "start", "end")
    record_run("b", "start")
    pending_writes.close()
    assert [(r["id"], r["event"], r["interrupted"]) for _, r in store.events.read_events("0")] == [
        ("a", "start", False),
        ("a", "end", False),
        ("b", "start", False),
        ("b", "end", True),
    ]


def test_unsaved_runs_fill_the_buffer_and_their_loss_is_logged(
    pending_writes, record_run, monkeypatch, caplog
):
    monkeypatch.setattr(AiringLog, "write_results", raise_connection_error)
    record_run("first", "start")
    assert not pending_writes.is_full
    for index in range(100):
        record_run(str(index), "start")
    assert pending_writes.is_full
    pending_writes.close()
    assert "unsaved results are lost" in caplog.text
