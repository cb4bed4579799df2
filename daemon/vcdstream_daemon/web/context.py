"""State that the routes share: settings, the store, subprocess jobs and uploads."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from tempfile import mkdtemp
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import Depends, HTTPException, Request

from vcdstream.model.references import Reference
from vcdstream.reports.calendar import BroadcastCalendar
from vcdstream.store import Store
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.runtime import subprocess_call
from vcdstream_daemon.settings import Settings

RAW_BODY_OPENAPI = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
"""For the OpenAPI description of a route whose body is a file."""

_MAX_CONCURRENT_JOBS_PER_KIND = 2
"""Further jobs wait, so that live sources keep their CPU time."""
_DISK_FULL_MESSAGE = "The monitor's disk is at its free-space floor."
_UPLOAD_READ_TIMEOUT_SECONDS = 60
_JOB_TIMEOUT_SECONDS = 600
_SHUTDOWN_POLL_INTERVAL_SECONDS = 0.25
_MAX_FILENAME_BYTES = 200


@dataclass
class WebContext:
    settings: Settings
    store: Store
    _cached_references: tuple[int, list[Reference]] = (-1, [])
    _job_semaphores: dict[str, asyncio.Semaphore] = field(
        default_factory=lambda: defaultdict(
            lambda: asyncio.Semaphore(_MAX_CONCURRENT_JOBS_PER_KIND)
        )
    )
    _transcode_locks: WeakValueDictionary[Path, asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    @property
    def budget(self) -> DiskBudget:
        return DiskBudget.from_settings(self.settings)

    @property
    def calendar(self) -> BroadcastCalendar:
        return BroadcastCalendar(self.settings.timezone, self.settings.day_start)

    def list_references(self) -> list[Reference]:
        generation = self.store.shelf.get_generation()
        if generation != self._cached_references[0]:
            self._cached_references = generation, self.store.shelf.list_references()
        return self._cached_references[1]

    async def run_job(
        self, request: Request, name: str, *args: Any, timeout_seconds: float = _JOB_TIMEOUT_SECONDS
    ) -> Any:
        """Call the function `name` in a subprocess, which is killed if the client disconnects.

        The request body must already have been read.
        """

        async def run_when_admitted() -> Any:
            async with self._job_semaphores[name]:
                return await subprocess_call.call_in_subprocess(
                    name, self.settings, *args, timeout_seconds=timeout_seconds
                )

        async def wait_for_disconnect() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass

        tasks = [
            asyncio.create_task(run_when_admitted()),
            asyncio.create_task(wait_for_disconnect()),
        ]
        done: set[asyncio.Task[Any]] = set()
        try:
            while not done and not request.app.state.closing:
                done, _ = await asyncio.wait(
                    tasks, timeout=_SHUTDOWN_POLL_INTERVAL_SECONDS, return_when="FIRST_COMPLETED"
                )
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if tasks[0] not in done:
            raise HTTPException(503, "The monitor is stopping, or the client disconnected.")
        return tasks[0].result()

    async def get_playable_path(self, request: Request, name: str, *args: Any) -> Path:
        """Return the MP4 that the job `name` produces from `args`, running it on a cache miss."""
        cache_key = sha256(repr((name, args)).encode()).hexdigest()[:32]
        path = self.budget.playback_directory / f"{cache_key}.mp4"
        async with self._transcode_locks.setdefault(path, asyncio.Lock()):
            if not path.exists():
                await self.run_job(request, name, *args, path)
        path.touch()
        return path

    @asynccontextmanager
    async def receive_upload(self, request: Request, filename: str) -> AsyncIterator[Path]:
        """Save the request body to a file, deleted on exit unless it became a reference."""
        budget = self.budget
        budget.upload_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not budget.has_upload_space(int(request.headers.get("content-length", 0))):
            raise HTTPException(507, _DISK_FULL_MESSAGE)
        directory = Path(mkdtemp(dir=budget.upload_directory))
        path = directory / _sanitize_filename(filename)
        try:
            with path.open("wb") as file:
                chunks = request.stream()
                while chunk := await asyncio.wait_for(
                    anext(chunks, b""), _UPLOAD_READ_TIMEOUT_SECONDS
                ):
                    if not budget.has_upload_space(len(chunk)):
                        raise HTTPException(507, _DISK_FULL_MESSAGE)
                    await asyncio.to_thread(file.write, chunk)
            yield path
        except TimeoutError:
            raise HTTPException(408, "The upload has stalled.") from None
        except VcdstreamError as error:
            raise type(error)(str(error).replace(f"{directory}/", "")) from None
        finally:
            await asyncio.to_thread(self.discard_upload, str(path))

    def discard_upload(self, upload_path: str) -> None:
        """Delete an upload that no reference uses. Paths outside `uploads/` are ignored."""
        directory = Path(upload_path).parent
        if directory.parent == self.budget.upload_directory and all(
            reference.path != upload_path for reference in self.list_references()
        ):
            shutil.rmtree(directory, ignore_errors=True)


def _sanitize_filename(filename: str) -> str:
    """Return a short, printable base name. The suffix is kept as a hint of the format."""
    name = "".join(c for c in PureWindowsPath(filename).name if c.isprintable())
    return name.encode()[-_MAX_FILENAME_BYTES:].decode(errors="ignore").lstrip(". ") or "upload"


async def _get_context(request: Request) -> WebContext:
    context: WebContext = request.app.state.context
    return context


ContextDependency = Annotated[WebContext, Depends(_get_context)]
