"""`vcdstream concepts`, with real workers and Redis."""

import psutil
import pytest

from tests.app.harness import wait_until
from tests.concepts.scenes import (
    SCENE_KINDS,
    draw_scene,
    make_scene_clip,
    save_image,
    write_example_directory,
)
from tests.footage import encode_cached
from vcdstream.concepts.examples import read_training_set
from vcdstream.media.synthetic import concatenate_clips
from vcdstream.store.concept_models import ConceptModelStore
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.app.worker_pool import run_temporary_workers
from vcdstream_daemon.concepts import jobs
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.workers.queues import get_background_queue


def list_worker_keys(store):
    return store.volatile.smembers("rq:workers")


def test_training_survives_a_killed_worker_and_deletes_its_workspace(cli, store, tmp_path):
    examples = write_example_directory(tmp_path / "train")
    mislabelled = save_image(examples / "pitch" / "wrong.jpg", draw_scene("chart", 50))
    url = "--redis-url", store.url
    training = cli.start("concepts", "train", examples, "--noisy", "--workers", 1, *url)
    started = get_background_queue(store.volatile).started_job_registry
    wait_until(lambda: started.get_job_count(cleanup=False) or training.poll() is not None)
    [worker] = [
        process
        for process in psutil.Process(training.pid).children(recursive=True)
        if any(
            store.volatile.hget(name, "pid") == b"%d" % process.pid
            for name in list_worker_keys(store)
        )
    ]
    worker.kill()
    output, errors = training.communicate()

    assert training.returncode == 0, errors
    assert [line.split()[:2] for line in output.splitlines()[1:]] == [
        [kind, "10"] for kind in sorted(SCENE_KINDS)
    ]
    assert f"Left out {mislabelled}" in errors and "Training machines: 15/15" in errors
    assert not store.redis.keys("*training*") and not store.redis.keys("rq:job:*")

    held_out = write_example_directory(tmp_path / "test", [*SCENE_KINDS, "text"], range(100, 104))
    (held_out / "pitch").rename(held_out / "Pitch")
    completed = cli("concepts", "evaluate", held_out, "--json", *url)
    [result] = completed.records
    assert (result["map"], result["precision"], len(result["concepts"])) == (1, 1, 3)
    assert "text is not a trained concept" in completed.stderr


def test_failed_step_aborts_training_with_its_error(store, data_dir, tmp_path):
    examples = read_training_set(
        write_example_directory(tmp_path / "train"), pytest.fail, lambda *_: None
    )
    examples[0].jpeg[:] = 0
    with (
        run_temporary_workers(load_settings(data_dir=data_dir, redis_url=store.url), 1),
        pytest.raises(VcdstreamError, match="training failed: an example is damaged"),
    ):
        jobs.train_on_workers(store, examples, lambda *_: None)
    assert not store.redis.keys("*training*")


def test_tag_prints_intervals_and_continues_after_an_unreadable_file(cli, store, model, tmp_path):
    ConceptModelStore(store.redis).save_model(model.arrays)
    feed = encode_cached(
        concatenate_clips(
            make_scene_clip("pitch", 6), make_scene_clip("text", 4), make_scene_clip("chart", 4)
        ),
        audio=None,
    )
    still = save_image(tmp_path / "still.png", draw_scene("chart", 99))

    completed = cli(
        "concepts", "tag", "missing.mp4", feed, still, "--json", "--redis-url", store.url
    )

    assert (completed.returncode, completed.stderr) == (
        1,
        "error: missing.mp4: no such file or directory\n",
    )
    assert [record["concept"] for record in completed.records] == ["pitch", "chart", "chart"]
    boundaries = [record[field] for record in completed.records for field in ("start", "end")]
    assert boundaries == pytest.approx([0, 6, 10, 14, 0, 0], abs=1.5)


def test_tag_without_a_model_fails(store, cli, redis_url):
    completed = cli("concepts", "tag", "any.mp4", "--redis-url", redis_url)
    assert completed.returncode == 1 and "no concepts are trained yet" in completed.stderr
