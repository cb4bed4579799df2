"""Real RQ workers on threads, with a backend that reverses each request."""

import pickle
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from redis import Redis

from tests.app.harness import wait_until
from vcdstream.store.keys import get_job_reply_key
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.workers.base import count_search_workers
from vcdstream_daemon.workers.client import RemoteSearch, SearchFailedError, SearchUnavailableError
from vcdstream_daemon.workers.queues import SEARCH_JOB, get_queue
from vcdstream_daemon.workers.search_worker import SearchWorker


class ReversingBackend:
    def __init__(self):
        self.requests = []

    def refresh_indexes(self, profile):
        pass

    def handle_request(self, request):
        self.requests.append(request)
        if request == b"bad":
            raise ValueError("no such rows")
        return request[::-1]


@pytest.fixture
def redis(redis_url):
    with Redis.from_url(redis_url, protocol=2) as connection:
        yield connection


@contextmanager
def run_search_worker(redis):
    process_context, backend = ProcessContext(), ReversingBackend()
    thread = threading.Thread(target=SearchWorker(redis, backend, None, process_context).run)
    thread.start()
    try:
        yield backend
    finally:
        process_context.stop_event.set()
        thread.join()


def test_searches_return_replies_and_leave_no_keys(redis):
    with run_search_worker(redis):
        search = RemoteSearch(redis)
        assert search(b"\x00\xffabc") == b"cba\xff\x00"
        assert count_search_workers(redis) == 1
        keys = set(redis.keys())
        assert [search(b"%d." % n) for n in range(10)] == [b".%d" % n for n in range(10)]
        wait_until(lambda: set(redis.keys()) == keys)
        assert not redis.keys("rq:job:*")
    assert count_search_workers(redis) == 0


def test_live_queue_has_priority_over_files_queue(redis):
    with ThreadPoolExecutor(4) as pool:
        for n, queue in enumerate(["files", "files", "files", "live"]):
            pool.submit(RemoteSearch(redis, queue, timeout_seconds=120), queue.encode())
            wait_until(lambda n=n: len(redis.keys("rq:job:*")) > n)
        with run_search_worker(redis) as backend:
            pool.shutdown()
    assert backend.requests[0] == b"live"


@pytest.mark.parametrize("failed_component", ["worker", "redis"])
def test_lost_job_is_resubmitted(redis, failed_component):
    process_context = ProcessContext()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(
            RemoteSearch(redis, process_context=process_context, timeout_seconds=120), b"abc"
        )
        assert redis.blpop([get_queue(redis, "live").key], 60)
        if failed_component == "redis":
            redis.flushall()
        with run_search_worker(redis):
            assert future.result() == b"cba"
    assert process_context.take_metrics_batch().counts["search_retries_total", ()] >= 1


def test_queued_job_is_not_duplicated_and_expires(redis):
    with pytest.raises(SearchUnavailableError, match="no worker answered"):
        RemoteSearch(redis, timeout_seconds=1.5)(b"abc")
    assert get_queue(redis, "live").count == 1
    assert all(redis.ttl(key) != -1 for key in redis.keys("rq:job:*"))


def test_failed_search_reports_its_error_and_worker_continues(redis):
    with run_search_worker(redis):
        with pytest.raises(SearchFailedError, match="no such rows"):
            RemoteSearch(redis)(b"bad")
        with pytest.raises(SearchFailedError, match="16 MB"):
            RemoteSearch(redis)(bytes(17 << 20))
        assert RemoteSearch(redis)(b"ok") == b"ko"


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_stored_job_data_cannot_select_arbitrary_code(redis, tmp_path):
    queue, marker_path = get_queue(redis, "live"), tmp_path / "mark"
    unlisted_job = queue.enqueue("os.mkdir", str(marker_path))
    pickled_job = queue.enqueue(SEARCH_JOB)
    payload = pickle.dumps(FileCreatingPickle(marker_path))
    redis.hset(
        pickled_job.key,
        mapping={"data": zlib.compress(payload), "meta": payload, "result": payload},
    )
    redis.hset(queue.enqueue(SEARCH_JOB).key, "status", "nonsense")
    with run_search_worker(redis):
        for job in (unlisted_job, pickled_job):
            assert redis.blpop([get_job_reply_key(job.id)], 60)[1].startswith(b"-")
        assert RemoteSearch(redis)(b"ok") == b"ko"
    assert not marker_path.exists()
