from types import SimpleNamespace

from vcdstream_daemon.app import supervisor
from vcdstream_daemon.settings import load_settings


def test_readiness_returns_when_redis_keeps_running_on_a_nearly_full_disk(store, monkeypatch):
    restarts = iter([True, False, False])
    servers = SimpleNamespace(
        store_url=store.url,
        queue_url=store.url,
        ensure_running=lambda: next(restarts),
        describe_full_disk=lambda: "the disk is full",
    )
    signals = SimpleNamespace(stop_requested=False)
    instance = supervisor.Supervisor(load_settings(), servers, store, signals)

    def is_full_after_poll():
        instance._restart_private_redis()
        return "the store's disk is full" in instance.get_readiness_problems()

    assert [is_full_after_poll(), is_full_after_poll()] == [True, True]
    monkeypatch.setattr(supervisor, "FULL_DISK_RECOVERY_SECONDS", 0)
    assert not is_full_after_poll()
