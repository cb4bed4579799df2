"""Runs a function of `evidence.jobs` in a subprocess, for synchronous callers."""

import asyncio
import logging
from collections.abc import Callable

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime.subprocess_call import call_in_subprocess
from vcdstream_daemon.settings import Settings

logger = logging.getLogger(__name__)

_JOB_TIMEOUT_SECONDS = 1800
_STOP_POLL_INTERVAL_SECONDS = 0.2


def run_evidence_job(
    target: str, settings: Settings, argument: object, should_stop: Callable[[], bool]
) -> None:
    """Wait for `target` to finish, or kill it once `should_stop` is true. A failure is logged."""

    async def wait_for_job() -> None:
        call = call_in_subprocess(target, settings, argument, timeout_seconds=_JOB_TIMEOUT_SECONDS)
        task = asyncio.create_task(call)
        while not task.done() and not should_stop():
            await asyncio.wait([task], timeout=_STOP_POLL_INTERVAL_SECONDS)
        if task.done():  # Otherwise `asyncio.run` cancels it.
            task.result()

    try:
        asyncio.run(wait_for_job())
    except VcdstreamError as error:
        logger.warning("evidence: %s failed: %s", target.partition(":")[2], error)
