"""A real Redis, and the real command line, for every test."""

import json
import os
import subprocess
import sys
from contextlib import closing, suppress

import pytest
import redis

from vcdstream_daemon.runtime.native_threads import limit_native_threads
from vcdstream_daemon.runtime.private_redis import PrivateRedisServer

limit_native_threads()


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    """Remove the user's settings from the environment."""
    for name in ("CONFIG", "DATA_DIR", "REDIS_URL", "QUEUE_URL", "PROFILE", "TIMEZONE"):
        monkeypatch.delenv(f"VCDSTREAM_{name}", raising=False)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = PrivateRedisServer(tmp_path_factory.mktemp("redis"))
    server.attach_user()
    server.wait_until_ready()
    yield server
    server.detach_user()


@pytest.fixture
def redis_url(redis_server):
    """An empty Redis."""
    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
    return redis_server.url


@pytest.fixture
def store(redis_url):
    from vcdstream.store import Store

    with closing(Store(redis_url)) as store:
        yield store


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


class CliResult(subprocess.CompletedProcess):
    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


class CliRunner:
    """Runs `vcdstream` in a process of its own, on the test's data directory."""

    def __init__(self, data_dir):
        self.data_dir = data_dir
        self.processes = []

    def __call__(self, *args, env=None, input=None, **options):
        process = self.start(*args, env=env, stdin=subprocess.PIPE, **options)
        output, errors = process.communicate(input)
        return CliResult(process.args, process.returncode, output, errors)

    def start(self, *args, env=None, **options):
        command = [sys.executable, "-m", "vcdstream_daemon", *map(str, args)]
        env = os.environ | {"VCDSTREAM_DATA_DIR": str(self.data_dir)} | (env or {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        self.processes.append(subprocess.Popen(command, env=env, text=True, **options))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.terminate()
            with suppress(subprocess.TimeoutExpired, ValueError):
                process.communicate(timeout=30)
            process.kill()
            process.wait()


@pytest.fixture
def cli(data_dir):
    with closing(CliRunner(data_dir)) as runner:
        yield runner
