"""The private Redis servers of a data directory. Concurrent commands share them."""

import fcntl
import hashlib
import os
import shutil
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime import redis_keeper
from vcdstream_daemon.runtime.redis_keeper import acquire_file_lock, is_file_locked
from vcdstream_daemon.settings.common import CommonSettings

_MAX_SOCKET_PATH_BYTES = 100
_RESPONSE_TIMEOUT_SECONDS = 120.0
"""The longest time without a reply. A server that is loading its data replies with an error."""
_POLL_INTERVAL_SECONDS = 0.005
_SOCKET_TIMEOUT_SECONDS = 5
_MAX_REPLY_BYTES = 100
_STORE_OPTIONS = (
    *("--appendonly", "yes"),
    *("--appendfsync", "always"),
    *("--auto-aof-rewrite-min-size", "256mb"),
)
"""With `always`, Redis exits when a write fails. With `everysec`, it acknowledges that write."""
_FULL_DISK_BYTES = 64 << 20
"""With less free space, a full disk is taken to be why the store's server exited."""


class PrivateRedisServer:
    """One server with its own directory. `redis_keeper` documents the lock files."""

    def __init__(self, directory: Path, options: tuple[str, ...] = ()) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory = directory.resolve()
        self._options = options
        self._socket_path = _choose_socket_path(self._directory)
        self._users_lock_fd: int | None = None
        self._keeper: subprocess.Popen[bytes] | None = None
        self.url = f"unix://{quote(os.fsencode(self._socket_path))}"

    def attach_user(self) -> bool:
        """Register as a user, and start the server if needed. Return whether it was started."""
        with self._hold_gate_lock():
            if self._users_lock_fd is None:
                self._users_lock_fd = acquire_file_lock(
                    self._directory / "users.lock", fcntl.LOCK_SH
                )
            server_lock_fd = acquire_file_lock(
                self._directory / "server.lock", fcntl.LOCK_EX | fcntl.LOCK_NB
            )
            if server_lock_fd is None:
                return False
            try:
                self._start_keeper(server_lock_fd)
            finally:
                os.close(server_lock_fd)
            return True

    def wait_until_ready(self) -> None:
        """Return once the server has loaded its data, however long that takes."""
        last_reply_at = time.monotonic()
        while not (reply := self._send_command(b"PING")).startswith((b"+PONG", b"-MISCONF")):
            if reply:
                last_reply_at = time.monotonic()
            elif time.monotonic() - last_reply_at > _RESPONSE_TIMEOUT_SECONDS:
                raise VcdstreamError(f"the private Redis does not answer at {self._socket_path}")
            if self._keeper is None or self._keeper.poll() is None:
                self.attach_user()  # Another command's server may have been shutting down.
            else:
                log_path = self._directory / "server.log"
                last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
                raise VcdstreamError(
                    f"the private Redis did not start: {last_line} (see {log_path})"
                )
            time.sleep(_POLL_INTERVAL_SECONDS)

    def detach_user(self) -> None:
        """Deregister. The last user stops the server, and waits until its data is on disk."""
        if self._users_lock_fd is None:
            return
        with suppress(FileNotFoundError), self._hold_gate_lock():
            os.close(self._users_lock_fd)
            self._users_lock_fd = None
            if is_file_locked(self._directory / "users.lock"):
                return
            deadline = time.monotonic() + _RESPONSE_TIMEOUT_SECONDS
            while is_file_locked(self._directory / "server.lock"):
                if time.monotonic() > deadline:
                    return  # The keeper will stop it.
                self._send_command(b"SHUTDOWN NOSAVE")
                time.sleep(_POLL_INTERVAL_SECONDS)
            if self._keeper:
                self._keeper.wait()

    def describe_full_disk(self) -> str | None:
        """Return an error message if the server's disk is full."""
        with suppress(OSError):
            if shutil.disk_usage(self._directory).free < _FULL_DISK_BYTES:
                return (
                    f"the private Redis cannot store changes, because the disk of "
                    f"{self._directory} is full"
                )
        return None

    def is_running(self) -> bool:
        return bool(self._send_command(b"PING"))

    def _start_keeper(self, server_lock_fd: int) -> None:
        executable = shutil.which("redis-server") or shutil.which("valkey-server")
        if executable is None:
            raise VcdstreamError(
                "neither redis-server nor valkey-server is on PATH: install one "
                "(`sudo apt install redis-server`, `brew install redis`), or give --redis-url"
            )
        if self._directory.stat().st_uid != os.getuid():  # The owner could not read the new files.
            raise VcdstreamError(
                f"{self._directory} belongs to another user: run this command as that user"
            )
        if self._keeper:
            self._keeper.wait()
        keeper_command = [
            sys.executable,
            "-I",
            "-S",
            redis_keeper.__file__,
            str(self._directory),
            str(server_lock_fd),
        ]
        server_command = [
            executable,
            "--port",
            "0",
            "--save",
            "",
            "--loglevel",
            "warning",
            *self._options,
        ]
        server_command += [
            "--unixsocket",
            str(_choose_socket_path(self._directory)),
            "--unixsocketperm",
            "600",
        ]
        log_path = self._directory / "server.log"
        log_path.touch(0o600)
        with log_path.open("wb") as output:
            self._keeper = subprocess.Popen(
                keeper_command + server_command,
                cwd=self._directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[server_lock_fd],
                start_new_session=True,  # The command still writes to Redis after Ctrl-C.
                umask=0o077,
            )

    def _send_command(self, command: bytes) -> bytes:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_SOCKET_TIMEOUT_SECONDS)
            connection.connect(str(self._socket_path))
            connection.sendall(command + b"\r\n")
            return connection.recv(_MAX_REPLY_BYTES)
        return b""

    @contextmanager
    def _hold_gate_lock(self) -> Iterator[None]:
        gate_fd = acquire_file_lock(self._directory / "gate.lock")
        assert gate_fd is not None
        try:
            yield
        finally:
            # Unlock explicitly, because a forked child may share the descriptor.
            fcntl.flock(gate_fd, fcntl.LOCK_UN)
            os.close(gate_fd)


def _choose_socket_path(directory: Path) -> Path:
    """Return a path in `directory` if it fits a socket address, or else a short one under /tmp."""
    path = directory / "socket"
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        return path
    fallback_directory = Path(f"/tmp/vcdstream-{os.getuid()}")
    fallback_directory.mkdir(mode=0o700, exist_ok=True)
    status = fallback_directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise VcdstreamError(
            f"{fallback_directory} is not a private directory of this user: remove it"
        )
    return fallback_directory / hashlib.sha256(os.fsencode(directory)).hexdigest()[:24]


class RedisServers:
    """The URLs of the store's and the queues' Redis servers, and those of them that are private."""

    def __init__(self, settings: CommonSettings) -> None:
        self.is_private = settings.redis_url is None
        self.private_servers: list[PrivateRedisServer] = []
        directory = settings.data_dir
        if self.is_private:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store_url = settings.redis_url or self._add_private_server(
            settings.private_store_dir, _STORE_OPTIONS
        )
        self.queue_url = (
            settings.queue_url
            or settings.redis_url
            or self._add_private_server(directory / "queue", ())
        )

    def _add_private_server(self, directory: Path, options: tuple[str, ...]) -> str:
        self.private_servers.append(PrivateRedisServer(directory, options))
        return self.private_servers[-1].url

    def ensure_running(self) -> bool:
        """Start each stopped private server, without waiting. Return whether any was started."""
        return sum(server.attach_user() for server in self.private_servers) > 0

    def describe_full_disk(self) -> str | None:
        """Return an error message if the store is private, and its disk is full."""
        return self.private_servers[0].describe_full_disk() if self.is_private else None


@contextmanager
def open_redis_servers(settings: CommonSettings) -> Iterator[RedisServers]:
    servers = RedisServers(settings)
    try:
        servers.ensure_running()
        for server in servers.private_servers:
            server.wait_until_ready()
        yield servers
    except Exception as error:
        if (message := servers.describe_full_disk()) and not servers.private_servers[
            0
        ].is_running():
            raise VcdstreamError(message) from error
        raise
    finally:
        for server in servers.private_servers:
            server.detach_user()
