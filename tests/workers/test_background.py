"""RQ enforces job timeouts with a signal, so the worker runs on the main thread."""

import threading

import pytest
from rq import Callback, Queue

from tests.app.harness import wait_until
from vcdstream_daemon.app.worker_pool import WorkerPool
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.workers import queues
from vcdstream_daemon.workers.background import BackgroundWorker
from vcdstream_daemon.workers.queues import MsgpackSerializer, SafeJob, get_background_queue

pytestmark = pytest.mark.timeout(method="thread")
CALLBACK_CALLS = []


def record_callback(*_):
    CALLBACK_CALLS.append(True)


@pytest.fixture
def queue(store, monkeypatch):
    for name in ("add", "truediv"):
        monkeypatch.setitem(queues.JOB_FUNCTIONS, f"operator.{name}", f"operator:{name}")
    return get_background_queue(store.volatile)


def work_until_done(queue, *jobs):
    def stop_when_done():
        try:
            wait_until(lambda: all(job.is_finished or job.is_failed for job in jobs))
        finally:
            process_context.stop_event.set()

    process_context, watcher = ProcessContext(), threading.Thread(target=stop_when_done)
    watcher.start()
    BackgroundWorker(queue.connection, process_context).run()
    watcher.join()


def test_only_allowed_functions_run_in_dependency_order(queue, tmp_path):
    hook = Callback(f"{__name__}.record_callback")
    first = queue.enqueue("operator.add", b"\xff", b"\x00", on_success=hook)
    second = queue.enqueue("operator.add", 1, 2, depends_on=first)
    failing = queue.enqueue("operator.truediv", 1, 0, on_failure=hook)
    unlisted = queue.enqueue("os.mkdir", str(tmp_path / "mark"))
    work_until_done(queue, first, second, failing, unlisted)

    assert (first.return_value(), second.return_value()) == (b"\xff\x00", 3)
    assert failing.is_failed and len(failing.results()) == 1
    assert unlisted.is_failed and not (tmp_path / "mark").exists()
    assert not CALLBACK_CALLS
    redis = queue.connection
    keys_without_ttl = [
        key for key in redis.keys("rq:job:*") + redis.keys("rq:results:*") if redis.ttl(key) < 0
    ]
    assert keys_without_ttl == []


def test_job_of_killed_worker_is_retried(queue):
    job = queue.enqueue("operator.add", 1, 2)
    pool, settings = WorkerPool(queue.connection), load_settings(workers=2)
    killed_worker = BackgroundWorker(queue.connection, ProcessContext())
    killed_worker.register_birth()
    dequeued_job, _ = Queue.dequeue_any([queue], 1, queue.connection, SafeJob, MsgpackSerializer)
    execution = killed_worker.prepare_execution(dequeued_job)
    killed_worker.prepare_job_execution(dequeued_job, remove_from_intermediate_queue=True)
    queue.connection.zadd(queue.started_job_registry.key, {execution.composite_key: 1})

    assert [task.role for task in pool.get_desired_tasks(settings)] == ["worker"] * 2
    pool.poll_background_queue()
    assert [task.role for task in pool.get_desired_tasks(settings) if task.low_priority] == [
        "background"
    ] * 2
    work_until_done(queue, job)
    assert job.return_value() == 3


@pytest.mark.parametrize("already_finished", [False, True])
def test_job_dequeued_by_killed_worker_does_not_fail(queue, already_finished):
    job, intermediate_queue = queue.enqueue("operator.add", 1, 2), queue.intermediate_queue
    if already_finished:
        work_until_done(queue, job)
    queue.remove(job)
    queue.connection.rpush(intermediate_queue.key, job.id)
    queue.connection.set(intermediate_queue.get_first_seen_key(job.id), 1)
    BackgroundWorker(queue.connection, ProcessContext()).perform_maintenance()
    work_until_done(queue, job)
    assert (job.is_finished, job.return_value(), intermediate_queue.get_job_ids()) == (True, 3, [])
