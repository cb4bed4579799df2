"""The background service that signs rejections, deletes orphaned uploads and enforces the quota."""

import time
from contextlib import closing

from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.rejection_signer import RejectionSigner
from vcdstream_daemon.evidence.retention import MAX_COMPACTION_SECONDS, RetentionService
from vcdstream_daemon.evidence.upload_cleaner import UploadCleaner
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

_MIN_SWEEP_INTERVAL_SECONDS = 10
_SLEEP_SECONDS_PER_CPU_SECOND = 100
"""Limits the listing of files to 1% of a core, however many there are."""
_STATUS_GRACE_SECONDS = 5 * MAX_COMPACTION_SECONDS
"""How long the published status remains valid after the next sweep is due to begin."""


def run_evidence_maintenance(settings: Settings, context: ProcessContext) -> None:
    should_stop = context.stop_event.is_set
    with closing(open_store(settings)) as store:
        signer = RejectionSigner(settings, store, should_stop)
        cleaner = UploadCleaner(DiskBudget.from_settings(settings).upload_directory, store)
        retention = RetentionService(settings, store, should_stop, context)
        while not should_stop():
            cpu_start = time.process_time()
            signer.sign_pending_rejections()  # Before their clips can be compacted or deleted.
            cleaner.delete_orphaned_uploads()
            usage = retention.run_sweep()
            cpu_seconds = time.process_time() - cpu_start
            interval = max(_MIN_SWEEP_INTERVAL_SECONDS, _SLEEP_SECONDS_PER_CPU_SECOND * cpu_seconds)
            ttl = round(interval) + _STATUS_GRACE_SECONDS
            store.live.publish_announcement("evidence", str(usage), ttl=ttl, **usage.to_stored())
            context.stop_event.wait(interval)
