"""The background services of `run`. Each target takes the settings and a `ProcessContext`."""

from collections.abc import Callable
from dataclasses import dataclass

from vcdstream_daemon.runtime.process_context import STOP_GRACE_SECONDS
from vcdstream_daemon.runtime.tasks import Task
from vcdstream_daemon.settings import Settings


@dataclass(frozen=True)
class ServiceSpec:
    name: str
    target: str
    is_enabled: Callable[[Settings], bool] = lambda _: True
    low_priority: bool = False
    exclusive: bool = False
    """Whether only one daemon on a store runs the service."""
    grace_seconds: float = STOP_GRACE_SECONDS
    reloadable_settings: tuple[str, ...] = ()
    """Settings that SIGHUP applies by restarting the service."""

    def create_task(self, settings: Settings) -> Task:
        return Task(
            "service",
            self.name,
            self.target,
            settings,
            depends_on=tuple(getattr(settings, name) for name in self.reloadable_settings),
            lease_name=f"service {self.name}" if self.exclusive else None,
            low_priority=self.low_priority,
            grace_seconds=self.grace_seconds,
        )


SERVICES = [
    ServiceSpec(
        "delivery",
        "vcdstream_daemon.delivery.service:deliver_webhooks",
        is_enabled=lambda settings: bool(settings.all_receivers),
        reloadable_settings=(
            *("webhooks", "webhook_secret", "webhook_secrets"),
            *("notifications", "receiver_filters"),
        ),
    ),
    ServiceSpec(
        "bookings",
        "vcdstream_daemon.bookings.service:run_booking_service",
        exclusive=True,
        grace_seconds=1,  # An interrupted pass is repeated, and emits no event twice.
    ),
    ServiceSpec(
        "references",
        "vcdstream_daemon.ingest.directories.reference_sync:sync_references",
        is_enabled=lambda settings: settings.references is not None,
        low_priority=True,
        grace_seconds=1,  # Adding is atomic, so there is nothing to finish.
        reloadable_settings=("references", "prune_references"),
    ),
    ServiceSpec(
        "detail",
        "vcdstream_daemon.ingest.detail_backfill:run_detail_backfill",
        low_priority=True,
        grace_seconds=1,
    ),
    ServiceSpec(
        "evidence",
        "vcdstream_daemon.evidence.maintenance:run_evidence_maintenance",
        low_priority=True,
    ),
    ServiceSpec(
        "look-back",
        "vcdstream_daemon.archive.service:run_lookback_service",
        is_enabled=lambda settings: settings.lookback_days > 0,
        low_priority=True,
        grace_seconds=2,  # A pass resumes from its checkpoint.
    ),
]
