"""Runs `vcdstream` commands in subprocesses, on a temporary store."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import httpx

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.settings import ENV_PREFIX

COMMAND_TIMEOUT_SECONDS = 300.0
_TERMINATE_TIMEOUT_SECONDS = 30
_READY_POLL_INTERVAL_SECONDS = 0.2


class DemoCommandRunner:
    """Ignores the user's settings, so that no command reaches their store or their webhooks."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._log_path = directory / "log"
        self._processes: list[subprocess.Popen[str]] = []
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(ENV_PREFIX)
        }
        self._environment |= {
            f"{ENV_PREFIX}DATA_DIR": str(directory),
            f"{ENV_PREFIX}DISK_FLOOR_GB": "0.1",
        }
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            self.address = f"127.0.0.1:{probe_socket.getsockname()[1]}"
        self.records: SimpleQueue[dict[str, Any]] = SimpleQueue()

    def start_command(self, *arguments: str) -> "subprocess.Popen[str]":
        with self._log_path.open("a") as log_file:
            process = subprocess.Popen(
                [sys.executable, "-m", "vcdstream_daemon", *arguments],
                cwd=self._directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
            )
        self._processes.append(process)
        return process

    def wait_for_command(self, command: "subprocess.Popen[str]") -> None:
        with suppress(subprocess.TimeoutExpired):
            command.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
        if command.returncode != 0:
            raise self.build_error("a command failed")

    def start_daemon(self) -> None:
        """Start the daemon, and return once it is ready."""
        self._daemon = self.start_command(
            "run", "--listen", self.address, "--workers", "1", "--json"
        )
        threading.Thread(target=self._read_records, daemon=True).start()
        deadline = time.monotonic() + COMMAND_TIMEOUT_SECONDS
        with httpx.Client(trust_env=False) as client:
            while time.monotonic() < deadline:
                self.check_daemon()
                with suppress(httpx.TransportError):
                    if client.get(f"http://{self.address}/readyz").is_success:
                        return
                time.sleep(_READY_POLL_INTERVAL_SECONDS)
        raise self.build_error(f"the daemon was not ready within {COMMAND_TIMEOUT_SECONDS:g} s")

    def check_daemon(self) -> None:
        if self._daemon.poll() is not None:
            raise self.build_error("the daemon stopped")

    def close(self) -> None:
        for process in self._processes:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TERMINATE_TIMEOUT_SECONDS)
            process.kill()
            process.wait()

    def _read_records(self) -> None:
        for line in self._daemon.stdout or ():
            self.records.put(json.loads(line))

    def build_error(self, summary: str) -> VcdstreamError:
        last_line = self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        return VcdstreamError(f"{summary}: {last_line.removeprefix('error: ')}")
