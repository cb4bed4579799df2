import pytest

from vcdstream.model.records import Airing
from vcdstream.store.fencing import LeaseLostError, is_current_token, issue_token
from vcdstream.store.keys import get_lease_key
from vcdstream_daemon.app import lease_manager
from vcdstream_daemon.app.lease_manager import LeaseManager
from vcdstream_daemon.runtime import leases
from vcdstream_daemon.runtime.tasks import Task

SOURCE_TASK = Task("source", "five", "", None, lease_name="source five")
DIRECTORY_TASK = Task("folder", "/in (1)", "", None, lease_name="folder /in")


def write_open_airing(store, source):
    airing = Airing("start", source.encode().hex(), source, "advert", 0, 1, 0, 1)
    store.log.write_results(source, [airing], run="dead")


def test_lease_is_exclusive_and_standby_takes_over_after_expiry(store, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_INTERVAL_SECONDS", 0)
    first, second = LeaseManager(store), LeaseManager(store)

    def update_in_order(*managers):
        for manager in managers:
            manager.update_leases([SOURCE_TASK], list)
            manager.update_fencing_tokens()
        return [bool(manager.select_runnable_tasks([SOURCE_TASK])) for manager in (first, second)]

    assert update_in_order(first, second, first, second) == [True, False]
    assert second.is_standing_by(SOURCE_TASK)
    assert 0 < store.volatile.ttl(get_lease_key(SOURCE_TASK.lease_name)) <= leases.LEASE_SECONDS
    store.volatile.delete(get_lease_key(SOURCE_TASK.lease_name))
    assert update_in_order(first, second) == [True, False]
    store.volatile.delete(get_lease_key(SOURCE_TASK.lease_name))
    assert update_in_order(second, first) == [False, True]


def test_releasing_directory_lease_closes_its_airings_first(store):
    manager, owners = LeaseManager(store), []
    manager.update_leases([SOURCE_TASK, DIRECTORY_TASK], list)
    manager.update_fencing_tokens()
    for source in ("five", "/in/day/a.ts", "/inbox/a.ts"):
        write_open_airing(store, source)
    manager.update_leases(
        [SOURCE_TASK],
        lambda: owners.extend(map(manager.find_owner, ["/in/day/a.ts", "/inbox/a.ts"])),
    )
    assert owners == ["/in", None]
    assert store.log.list_open_sources() == ["/inbox/a.ts", "five"]
    assert not store.volatile.exists(get_lease_key(DIRECTORY_TASK.lease_name))


def take_over_lease(store, task):
    """Return a new holder of the lease of `task`, as if the previous one had been suspended."""
    store.volatile.delete(get_lease_key(task.lease_name))
    manager = LeaseManager(store)
    manager.update_leases([task], list)
    manager.update_fencing_tokens()
    return manager


def test_previous_holder_cannot_write_or_close_airings(store):
    suspended = take_over_lease(store, SOURCE_TASK)
    [stale_task] = suspended.select_runnable_tasks([SOURCE_TASK])
    holder = take_over_lease(store, SOURCE_TASK)
    write_open_airing(store, "five")
    with pytest.raises(LeaseLostError):
        store.log.with_fencing_token(stale_task.fencing_token).close_open_airings("five")
    suspended.update_fencing_tokens()
    assert suspended.select_runnable_tasks([SOURCE_TASK]) == []
    suspended.update_leases([], list)
    assert store.log.list_open_sources() == ["five"]
    [task] = holder.select_runnable_tasks([SOURCE_TASK])
    assert store.log.with_fencing_token(task.fencing_token).close_open_airings("five")


def test_holder_replaces_a_token_that_a_previous_holder_invalidated(store):
    holder = take_over_lease(store, SOURCE_TASK)
    issue_token(store.redis, SOURCE_TASK.lease_name)
    holder.update_fencing_tokens()
    [task] = holder.select_runnable_tasks([SOURCE_TASK])
    assert is_current_token(store.redis, task.fencing_token)


def test_unleased_source_airings_are_closed_on_second_sweep(store, monkeypatch):
    monkeypatch.setattr(lease_manager, "LEASE_SECONDS", 0)
    LeaseManager(store).update_leases([SOURCE_TASK], list)
    for source in ("five", "six"):
        write_open_airing(store, source)
    sweeper = LeaseManager(store)
    sweeper.close_abandoned_airings()
    assert store.log.list_open_sources() == ["five", "six"]
    sweeper.close_abandoned_airings()
    assert store.log.list_open_sources() == ["five"]
