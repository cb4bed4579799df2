import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import redis

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.settings.common import CommonSettings

HOLD_SERVERS_SCRIPT = """
import sys
from vcdstream_daemon.runtime.private_redis import CommonSettings, open_redis_servers
with open_redis_servers(CommonSettings(data_dir=sys.argv[1])) as servers:
    print(servers.store_url, flush=True)
    sys.stdin.read()
"""

FILL_DISK_SCRIPT = """
import contextlib, pathlib, sys, redis
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime.private_redis import CommonSettings, open_redis_servers
disk = pathlib.Path(sys.argv[1])
settings, acknowledged_count = CommonSettings(data_dir=disk / "data"), 0
try:
    with open_redis_servers(settings) as servers:
        while redis.Redis.from_url(servers.store_url).rpush("writes", b"x" * 100_000):
            acknowledged_count += 1
except VcdstreamError as error:
    print(error)
with contextlib.suppress(OSError):
    (disk / "filler").write_bytes(b"x" * 2_000_000)
with open_redis_servers(settings) as servers:
    print(acknowledged_count, redis.Redis.from_url(servers.store_url).llen("writes"))
"""


@pytest.fixture
def settings(data_dir):
    return CommonSettings(data_dir=data_dir)


def execute_command(url, *command):
    with redis.Redis.from_url(url) as client:
        return client.execute_command(*command)


def get_server_process(url):
    return psutil.Process(execute_command(url, "INFO")["process_id"])


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_exit(*processes):
    while not all(map(has_exited, processes)):
        time.sleep(0.02)


@pytest.mark.parametrize("name", ["a b?#%é", "long" * 40])
def test_only_store_persists_and_both_servers_are_owner_only(tmp_path, name):
    settings = CommonSettings(data_dir=tmp_path / name)
    with open_redis_servers(settings) as servers:
        for url in (servers.store_url, servers.queue_url):
            execute_command(url, "SET", "k", "v")
            assert execute_command(url, "INFO")["tcp_port"] == 0
        for path in (settings.data_dir, *settings.data_dir.rglob("*")):
            assert path.stat().st_mode & 0o077 == 0, path
    with open_redis_servers(settings) as servers:
        assert (
            execute_command(servers.store_url, "GET", "k"),
            execute_command(servers.queue_url, "GET", "k"),
        ) == (b"v", None)


def test_concurrent_users_share_a_server_until_the_last_detaches(settings):
    first = open_redis_servers(settings)
    server = get_server_process(first.__enter__().store_url)
    with open_redis_servers(settings) as servers:
        first.__exit__(None, None, None)
        assert get_server_process(servers.store_url) == server
    wait_for_exit(server)


def test_concurrent_attach_and_detach_loses_no_write(settings):
    def increment_visits(_):
        with open_redis_servers(settings) as servers:
            return execute_command(servers.store_url, "INCR", "visits")

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(increment_visits, range(9))) == list(range(1, 10))


def test_no_orphan_outlives_a_killed_command(data_dir):
    command = [sys.executable, "-c", HOLD_SERVERS_SCRIPT, data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        descendants = psutil.Process(user.pid).children(recursive=True)
        assert len(descendants) == 4
        user.kill()
    wait_for_exit(*descendants)


@pytest.mark.parametrize("killed_process", ["server", "keeper"])
def test_killed_server_restarts_with_its_data(settings, killed_process):
    if killed_process == "keeper" and sys.platform != "linux":
        pytest.skip("only on Linux does the server end with its keeper")
    with open_redis_servers(settings) as servers:
        execute_command(servers.store_url, "SET", "k", "v")
        assert not servers.ensure_running()
        server = get_server_process(servers.store_url)
        (server if killed_process == "server" else server.parent()).send_signal(signal.SIGKILL)
        while not servers.ensure_running():
            time.sleep(0.02)
        servers.private_servers[0].wait_until_ready()
        assert execute_command(servers.store_url, "GET", "k") == b"v"


def test_every_acknowledged_write_is_readable_on_a_full_disk(tmp_path):
    mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    on_small_disk = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.call([*on_small_disk, "true"]):
        pytest.skip("needs a mount namespace")
    command = [*on_small_disk, sys.executable, "-c", FILL_DISK_SCRIPT, tmp_path]
    error, counts = subprocess.check_output(command, text=True).splitlines()
    acknowledged_count, stored_count = map(int, counts.split())
    assert error.endswith("store is full")
    assert acknowledged_count == stored_count > 0


def test_startup_failure_reports_the_server_log(settings):
    with open_redis_servers(settings):
        pass
    next(settings.data_dir.rglob("*.incr.aof")).write_text("*nonsense\r\n$x\r\n")
    with (
        pytest.raises(VcdstreamError, match=r"did not start: .*append only file"),
        open_redis_servers(settings),
    ):
        pass


def test_missing_executable_error_has_install_instructions(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        pytest.raises(VcdstreamError, match="apt install redis-server"),
        open_redis_servers(settings),
    ):
        pass


def test_redis_url_also_serves_queues_and_starts_no_server(data_dir, redis_url):
    with open_redis_servers(CommonSettings(data_dir=data_dir, redis_url=redis_url)) as servers:
        assert servers.store_url == servers.queue_url == redis_url
    assert not data_dir.exists()
