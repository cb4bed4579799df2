"""Writers of stdout and stderr with which a reader that has stalled cannot block the daemon."""

import io
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

WRITE_TIMEOUT_SECONDS = 1.0
MAX_QUEUED_LINES = 1000


class UnlockedWriter(io.RawIOBase):
    """Writes all data to a descriptor. Unlike a buffered file, it holds no lock while blocked."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        while remaining:
            try:
                remaining = remaining[os.write(self._descriptor, remaining) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
        return len(data)


def unbuffer_stdout() -> None:
    """Let a process start or exit while a thread is blocked in `print`: both flush stdout."""
    sys.stdout = io.TextIOWrapper(
        UnlockedWriter(sys.stdout.fileno()),
        sys.stdout.encoding,
        sys.stdout.errors,
        write_through=True,
    )


class BackgroundLineWriter:
    """Writes lines from a thread. After one write times out, callers no longer wait for it."""

    def __init__(self, descriptor: int, format_drop_notice: Callable[[int], str]) -> None:
        """`format_drop_notice` returns the line that replaces a number of dropped lines."""
        self._writer = UnlockedWriter(descriptor)
        self._format_drop_notice = format_drop_notice
        self._lines: deque[str] = deque()
        self._dropped_count = 0
        self._is_stalled = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_queued_lines, name="log", daemon=True).start()

    def write_line(self, line: str) -> None:
        with self._changed:
            if self._dropped_count or len(self._lines) >= MAX_QUEUED_LINES:
                self._dropped_count += 1
                return
            self._lines.append(line)
            self._changed.notify_all()
            if not self._is_stalled:
                is_written = self._changed.wait_for(lambda: not self._lines, WRITE_TIMEOUT_SECONDS)
                self._is_stalled = not is_written

    def _write_queued_lines(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                line = self._lines[0]
            with suppress(OSError):  # The log itself may be on a full disk.
                self._writer.write(f"{line}\n".encode(errors="backslashreplace"))
            with self._changed:
                self._lines.popleft()
                if not self._lines and self._dropped_count:
                    self._lines.append(self._format_drop_notice(self._dropped_count))
                    self._dropped_count = 0
                self._is_stalled &= bool(self._lines)
                self._changed.notify_all()
