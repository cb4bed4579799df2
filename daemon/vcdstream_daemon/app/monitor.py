"""The supervisor of `run`."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import get_args

from redis import RedisError

from vcdstream.model.records import Extent
from vcdstream.store import Store
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.app.event_printer import EventPrinter, PrintRecord
from vcdstream_daemon.app.lease_manager import LeaseManager
from vcdstream_daemon.app.planner import TaskPlanner, is_channel_task
from vcdstream_daemon.app.supervisor import SignalFlags, Supervisor
from vcdstream_daemon.runtime.connections import resolve_redis_urls
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.private_redis import RedisServers
from vcdstream_daemon.runtime.process_context import SeriesKey, make_series_key
from vcdstream_daemon.runtime.tasks import ProcessRole, Task
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

PLAN_INTERVAL_SECONDS = 0.5
LEASE_UPDATE_INTERVAL_SECONDS = 0.25
RELOAD_POLL_INTERVAL_SECONDS = 0.25
SWEEP_POLL_INTERVAL_SECONDS = 2
HEARTBEAT_INTERVAL_SECONDS = 3
SHUTDOWN_REDIS_TIMEOUT_SECONDS = 4


class MonitorSupervisor(Supervisor):
    def __init__(
        self,
        settings: Settings,
        servers: RedisServers,
        store: Store,
        signals: SignalFlags,
        load_settings: Callable[[], Settings],
        print_record: PrintRecord,
    ) -> None:
        super().__init__(settings, servers, store, signals)
        self._load_settings = load_settings
        self._planner = TaskPlanner(
            self.settings, store, lambda: self.metrics.is_gauge_set("references_imported")
        )
        self._lease_manager = LeaseManager(store)
        self._printer = EventPrinter(
            store, self.metrics, print_record, self._lease_manager.find_owner
        )
        self._planned_tasks = self._planner.get_desired_tasks()
        self._lease_update_lock = threading.Lock()
        self.metrics.public_source_names = self._planner.public_names
        self.metrics.read_gauges = self._get_gauges

    def get_desired_tasks(self) -> list[Task]:
        if self._printer.stdout_closed:
            self.signals.stop_requested = True
        return super().get_desired_tasks() + self._lease_manager.select_runnable_tasks(
            self._planned_tasks
        )

    def get_readiness_problems(self) -> list[str]:
        importing = ["the references are being imported"] if self._planner.is_importing() else []
        return super().get_readiness_problems() + importing

    def start_periodic_jobs(self) -> None:
        super().start_periodic_jobs()
        log.info("%s", self._planner.format_summary())
        _initialize_metrics(self.metrics)
        self.start_periodic_job("printing", self._printer.print_new_events, 0)
        self.start_periodic_job(
            "publishing the heartbeat",
            self.store.live.publish_monitor_heartbeat,
            HEARTBEAT_INTERVAL_SECONDS,
        )
        self.start_periodic_job("planning", self._update_plan, PLAN_INTERVAL_SECONDS)
        self.start_periodic_job(
            "updating leases", self._update_leases, LEASE_UPDATE_INTERVAL_SECONDS
        )
        self.start_periodic_job(
            "updating fencing tokens",
            self._lease_manager.update_fencing_tokens,
            LEASE_UPDATE_INTERVAL_SECONDS,
        )
        self.start_periodic_job(
            "reloading", self._reload_if_requested, RELOAD_POLL_INTERVAL_SECONDS
        )
        self.start_periodic_job(
            "ending abandoned airings",
            self._lease_manager.close_abandoned_airings,
            SWEEP_POLL_INTERVAL_SECONDS,
        )

    def shut_down(self) -> None:
        # Stop sources first: their last airings still need the workers and the delivery service.
        self.signals.stop_requested = True
        self.process_manager.shut_down({"source", "folder"})
        _call_with_timeout(self._update_leases)
        self.process_manager.shut_down()
        _call_with_timeout(self._update_leases)

    def _update_plan(self) -> None:
        try:
            self._planner.refresh_sources()
        finally:
            self._planned_tasks = self._planner.get_desired_tasks()
        for task in self._planned_tasks:
            for extent in get_args(Extent) if is_channel_task(task) else ():
                self.metrics.initialize_series("airings_total", source=task.name, extent=extent)

    def _update_leases(self) -> None:
        with self._lease_update_lock:
            planned = [] if self.signals.stop_requested else self._planned_tasks
            self._lease_manager.update_leases(
                planned + self.process_manager.get_running_tasks(), self._printer.wait_until_printed
            )

    def _reload_if_requested(self) -> None:
        if not self.signals.reload_requested:
            return
        self.signals.reload_requested = False
        try:
            self._planner.reload_settings(resolve_redis_urls(self._load_settings(), self._servers))
        except (VcdstreamError, RedisError) as error:
            log.error("The new configuration is invalid; keeping the previous one: %s", error)
        else:
            self.settings = self._planner.settings
            log.info("The configuration was read again. %s", self._planner.format_summary())

    def _get_gauges(self) -> dict[SeriesKey, float]:
        """Default `source_up` to 0 for each channel, unless another daemon holds and reports it."""
        values = self.health_probe.get_gauges()
        for task in self._planned_tasks:
            if is_channel_task(task):
                labels, standing_by = (
                    {"source": task.name},
                    self._lease_manager.is_standing_by(task),
                )
                values[make_series_key("source_standby", labels)] = standing_by
                if not standing_by:
                    values[make_series_key("source_up", labels)] = 0
        return values


def _call_with_timeout(function: Callable[[], None]) -> None:
    """Call `function` on a daemon thread, so that an unresponsive Redis cannot block shutdown."""

    def call_ignoring_redis_errors() -> None:
        with suppress(RedisError):
            function()

    thread = threading.Thread(target=call_ignoring_redis_errors, daemon=True)
    thread.start()
    thread.join(SHUTDOWN_REDIS_TIMEOUT_SECONDS)


def _initialize_metrics(metrics: MetricsCollector) -> None:
    metrics.initialize_series("alert_latency_seconds")
    for queue in ("live", "files"):
        metrics.initialize_series("search_latency_seconds", queue=queue)
    for outcome in ("matched", "clean", "failed"):
        metrics.initialize_series("files_total", outcome=outcome)
    for role in get_args(ProcessRole):
        metrics.initialize_series("process_restarts_total", role=role)
