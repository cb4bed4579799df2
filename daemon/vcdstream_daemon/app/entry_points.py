"""Startup and shutdown of the `run` and `worker` commands."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from redis import RedisError

from vcdstream.library import Library
from vcdstream.methods.profiles import parse_profile
from vcdstream.scanner import check_methods
from vcdstream.store import Store
from vcdstream.store.connection import describe_redis_error, read_server_info
from vcdstream.store.keys import PROBE_KEY
from vcdstream.util.clock import find_zone, format_duration
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.text import format_count
from vcdstream_daemon.app.event_printer import PrintRecord
from vcdstream_daemon.app.http_server import bind_listener, serve_in_thread, serve_metrics
from vcdstream_daemon.app.monitor import MonitorSupervisor
from vcdstream_daemon.app.redis_wait import start_when_redis_ready
from vcdstream_daemon.app.supervisor import SignalFlags, Supervisor
from vcdstream_daemon.runtime.connections import open_store, resolve_redis_urls
from vcdstream_daemon.runtime.logs import set_up_logging
from vcdstream_daemon.runtime.private_redis import RedisServers, open_redis_servers
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.daemon import parse_listen_address

log = logging.getLogger(__name__)


def run_monitor(load_settings: Callable[[], Settings], print_record: PrintRecord) -> None:
    """Watch sources and directories until SIGTERM. Each SIGHUP calls `load_settings` again."""
    settings = load_settings()
    parse_profile(settings.profile)

    def create_supervisor(
        servers: RedisServers, store: Store, signals: SignalFlags
    ) -> MonitorSupervisor:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        _log_time_zone(settings)
        _check_library(settings, store)
        return MonitorSupervisor(settings, servers, store, signals, load_settings, print_record)

    def start_http_server(monitor: Supervisor, listener: socket.socket, stack: ExitStack) -> None:
        from vcdstream_daemon.web.app import create_app

        app = create_app(monitor.settings, monitor.store, monitor.create_routes())
        log.info("Console and metrics: %s", stack.enter_context(serve_in_thread(app, listener)))

    _run_supervisor(settings, create_supervisor, start_http_server)


def run_workers(settings: Settings) -> None:
    """Answer searches and background jobs until SIGTERM."""

    def start_http_server(
        supervisor: Supervisor, listener: socket.socket, stack: ExitStack
    ) -> None:
        stack.enter_context(serve_metrics(supervisor.create_routes(), listener))

    _run_supervisor(settings, partial(Supervisor, settings), start_http_server)


def _run_supervisor(
    settings: Settings,
    create_supervisor: Callable[[RedisServers, Store, SignalFlags], Supervisor],
    start_http_server: Callable[[Supervisor, socket.socket, ExitStack], None],
) -> None:
    set_up_logging(settings.log_format)
    with ExitStack() as stack:
        if settings.log_format == "json":
            stack.enter_context(_log_fatal_error())
        listen_address = parse_listen_address(settings.listen)
        listener = stack.enter_context(bind_listener(*listen_address)) if listen_address else None
        servers = stack.enter_context(open_redis_servers(settings))
        signals = SignalFlags()

        def connect_supervisor() -> Supervisor:
            servers.ensure_running()
            with ExitStack() as attempt_stack:
                store = attempt_stack.enter_context(
                    closing(open_store(resolve_redis_urls(settings, servers)))
                )
                store.volatile.exists(PROBE_KEY)
                _log_store_summary(
                    store, str(settings.data_dir) if servers.is_private else store.name
                )
                supervisor = create_supervisor(servers, store, signals)
                stack.push(attempt_stack.pop_all())
                return supervisor

        if supervisor := start_when_redis_ready(connect_supervisor, signals, listener):
            if listener:
                start_http_server(supervisor, listener, stack)
            supervisor.run()


@contextmanager
def _log_fatal_error() -> Iterator[None]:
    """Log an exception and exit with status 1, so that the command line does not print it."""
    try:
        yield
    except RedisError as error:
        log.error("%s", describe_redis_error(error))
    except (VcdstreamError, OSError) as error:
        log.error("%s", error)
    except Exception:
        log.exception("The supervisor failed")
    else:
        return
    raise SystemExit(1)


def _log_time_zone(settings: Settings) -> None:
    origin = "" if settings.timezone else " (the machine's, because `timezone` is not set)"
    log.info("Time zone of schedules and reports: %s%s", find_zone(settings.timezone), origin)


def _log_store_summary(store: Store, name: str) -> None:
    totals = store.shelf.get_totals()
    size = f"{format_duration(totals.seconds)}, {totals.size / 1e6:.1f} MB"
    log.info("Store: %s, with %s (%s)", name, format_count(totals.references, "reference"), size)
    for warning in store.get_durability_warnings():
        log.warning("%s", warning)
    if read_server_info(store.volatile, "persistence").get("aof_enabled"):
        log.warning(
            "Redis writes every search to its disk, gigabytes a day for each source: "
            "give --queue-url a second server that persists nothing"
        )


def _check_library(settings: Settings, store: Store) -> None:
    if store.shelf.count_references():
        if settings.references is None:  # Otherwise the import adds the missing methods.
            check_methods(Library(store.shelf), parse_profile(settings.profile))
    elif settings.references is None:
        log.warning("The library is empty, so nothing can be found yet: `vcdstream add` clips")
    elif not settings.references.is_dir():
        raise VcdstreamError(f"--references: {settings.references} is not a directory")
