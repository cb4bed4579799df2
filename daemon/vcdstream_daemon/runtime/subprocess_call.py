"""Calls one function in a short-lived subprocess, which can be killed at any point.

Code that decodes a user's file, or computes for seconds, runs this way and not in the daemon.
"""

import asyncio
import json
import logging
import os
import pkgutil
import signal
from contextlib import closing
from typing import Any

from redis import RedisError

from vcdstream.util.errors import LibraryError, MediaError, VcdstreamError
from vcdstream.util.redaction import redact_urls
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.logs import set_up_logging
from vcdstream_daemon.runtime.subprocess_worker import SubprocessWorker, WorkerCrashedError
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

_NICENESS = 10
"""Lower than the priority of live sources, and higher than that of watched files."""


async def call_in_subprocess(
    target: str, settings: Settings, *args: Any, timeout_seconds: float
) -> Any:
    """Return the JSON-compatible result of `function(settings, store, *args)`.

    `target` is "module:function", relative to this package's root. Cancellation kills the
    subprocess.
    """
    worker = SubprocessWorker(new_process_group=True)
    try:
        async with asyncio.timeout(timeout_seconds):
            future = worker.submit_call(_call_target, target, settings, args)
            return json.loads(await asyncio.wrap_future(future))
    except TimeoutError:
        raise VcdstreamError(f"the subprocess timed out after {timeout_seconds:.0f} s") from None
    except WorkerCrashedError:
        raise VcdstreamError("the subprocess crashed; see the monitor's log") from None
    finally:
        worker.kill()
        await asyncio.to_thread(worker.close)


def _call_target(target: str, settings: Settings, args: tuple[Any, ...]) -> str:
    """Runs in the subprocess. Expected errors reach the caller redacted, as one of three types."""
    os.nice(_NICENESS)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A background process group may log.
    set_up_logging(settings.log_format)
    try:
        with closing(open_store(settings)) as store:
            function = pkgutil.resolve_name(f"vcdstream_daemon.{target}")
            return json.dumps(function(settings, store, *args))
    except MediaError as error:
        location = error.location and redact_urls(error.location)
        raise MediaError(redact_urls(error.reason), location=location) from None
    except LibraryError as error:
        raise LibraryError(redact_urls(str(error))) from None
    except (VcdstreamError, RedisError, OSError) as error:
        raise VcdstreamError(redact_urls(str(error))) from None
    except Exception:  # A bug: log the traceback, which pickling would drop, and report a crash.
        log.exception("%s failed", target)
        os._exit(1)
