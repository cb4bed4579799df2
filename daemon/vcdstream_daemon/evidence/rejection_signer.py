"""Computes the signatures that could not be computed when their airings were rejected."""

from collections.abc import Callable
from dataclasses import dataclass

from vcdstream.store import Store
from vcdstream.store.feedback import FeedbackStore
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.job_runner import run_evidence_job
from vcdstream_daemon.settings import Settings


@dataclass
class RejectionSigner:
    """Signs the airings that were rejected while still on air, or from another machine."""

    settings: Settings
    store: Store
    should_stop: Callable[[], bool] = lambda: False

    def sign_pending_rejections(self) -> None:
        directory = DiskBudget.from_settings(self.settings).evidence_directory
        for airing_id in FeedbackStore(self.store).list_unsigned_ids():
            clip = EvidenceClip(directory, airing_id)
            if clip.find_media_path() and not clip.is_recording():
                run_evidence_job(
                    "evidence.jobs:sign_rejection", self.settings, airing_id, self.should_stop
                )
