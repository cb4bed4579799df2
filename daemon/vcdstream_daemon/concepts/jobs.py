"""Training on background workers: a job for each step, which depends on the previous stage."""

import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from redis import RedisError
from rq import Queue
from rq.job import Job, JobStatus

from vcdstream.concepts.examples import ConceptExample, ProgressCallback
from vcdstream.concepts.training import TrainingStage, prepare_training, run_step
from vcdstream.store import Store
from vcdstream.store.concept_models import RedisWorkspace
from vcdstream.util.arrays import IndexArrays
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.workers.context import get_job_context
from vcdstream_daemon.workers.queues import SECONDS_PER_DAY, TRAINING_STEP_JOB, get_background_queue

_POLL_INTERVAL_SECONDS = 0.2


def run_training_job(run_id: str, stage: str, step_index: int) -> None:
    run_step(RedisWorkspace(get_job_context().store.volatile, run_id), stage, step_index)


def train_on_workers(
    store: Store,
    examples: Sequence[ConceptExample],
    report_progress: ProgressCallback,
    *,
    noisy: bool = False,
    network: str = "",
) -> IndexArrays:
    """Enqueue the jobs and return the model's arrays. Jobs and workspace are always deleted."""
    run_id = secrets.token_hex(8)
    workspace, queue = RedisWorkspace(store.volatile, run_id), get_background_queue(store.volatile)
    jobs: dict[TrainingStage, list[Job]] = {}
    try:
        dependencies: list[Job] = []
        for stage in prepare_training(workspace, examples, noisy=noisy, network=network):
            dependencies = jobs[stage] = [
                queue.enqueue(
                    TRAINING_STEP_JOB,
                    run_id,
                    stage.name,
                    step_index,
                    depends_on=dependencies or None,
                    result_ttl=SECONDS_PER_DAY,
                )
                for step_index in range(stage.step_count)
            ]
        for stage, stage_jobs in jobs.items():
            while (finished_count := _count_finished_jobs(queue, stage_jobs)) < stage.step_count:
                report_progress(stage.name, finished_count, stage.step_count)
                time.sleep(_POLL_INTERVAL_SECONDS)
            report_progress(stage.name, finished_count, stage.step_count)
        return dict(workspace["model/0"])
    finally:
        with suppress(RedisError):  # Anything that is not deleted expires.
            for stage_jobs in reversed(jobs.values()):
                for job in stage_jobs:
                    job.delete()
            workspace.clear()


def _count_finished_jobs(queue: Queue, jobs: list[Job]) -> int:
    count = 0
    for job in jobs:
        current_job = queue.fetch_job(job.id)
        if current_job is None:
            raise VcdstreamError("training failed: the queue's Redis lost its jobs")
        status = current_job.get_status(refresh=False)
        if status == JobStatus.FAILED:
            result = current_job.latest_result()
            cause = (result and result.exc_string) or "its worker died repeatedly"
            line = re.sub(r"^vcdstream[\w.]+: ", "", cause.strip().splitlines()[-1])
            raise VcdstreamError(f"training failed: {line}")
        count += status == JobStatus.FINISHED
    return count
