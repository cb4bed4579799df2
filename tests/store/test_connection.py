from unittest.mock import patch

import pytest
from redis import Redis, ResponseError
from redis.exceptions import OutOfMemoryError

from tests.store.failover import open_failover_address
from vcdstream.store import MissingStoreError, Store, StoreError, connect_redis
from vcdstream.store.connection import (
    describe_redis_error,
    run_deletion_transaction,
    run_transaction,
)


@pytest.fixture
def failover_address(tmp_path_factory):
    with open_failover_address(tmp_path_factory.mktemp("primary")) as address:
        yield address


@pytest.mark.parametrize("version", ["5.0.14", "6.0.16"])
def test_old_redis_version_is_rejected(redis_url, version):
    with (
        patch.object(Redis, "info", return_value={"redis_version": version}),
        pytest.raises(StoreError, match=f"version {version}: install 6.2"),
    ):
        Store(redis_url)


@pytest.mark.parametrize("version", ["6.2.0", "10.0.1"])
def test_supported_redis_version_is_accepted(redis_url, version):
    with patch.object(Redis, "info", return_value={"redis_version": version}):
        Store(redis_url).close()


@pytest.fixture
def set_config(store):
    """Change a setting of the server until the end of the test."""
    original_values = {}

    def set_value(name, value):
        original_values.setdefault(name, store.redis.config_get(name)[name])
        store.redis.config_set(name, value)

    yield set_value
    for name, value in original_values.items():
        store.redis.config_set(name, value)


def test_store_is_created_only_on_request(redis_url):
    with pytest.raises(MissingStoreError, match="there is no store"):
        Store(redis_url, create=False)
    with connect_redis(redis_url) as client:
        assert client.dbsize() == 0
    Store(redis_url).close()
    Store(redis_url, create=False).close()


def test_transaction_of_reads_has_the_same_replies_at_maxmemory(store, set_config):
    def read_values():
        reads = store.redis.pipeline().get("missing").type("z").pttl("z").hgetall("h")
        return reads.hmget("h", "b", "a").zrangebyscore("z", 0, 9, withscores=True).execute()

    store.redis.pipeline().zadd("z", {"a": 1.25}).hset("h", "a", b"\xff\x00").execute()
    expected = read_values()
    set_config("maxmemory", 1)
    assert read_values() == expected
    with pytest.raises(OutOfMemoryError) as raised:
        store.redis.pipeline().delete("z").set("new", 1).execute()
    assert store.redis.exists("z")
    assert "reached its maxmemory" in describe_redis_error(raised.value)


def test_deletion_commits_at_maxmemory_and_is_repeated_after_a_change(store, set_config):
    observed_values = []

    def queue_writes(writes):
        observed_values.append(store.redis.hget("h", "a"))
        if len(observed_values) == 1:
            store.redis.hset("h", "a", "second")
            set_config("maxmemory", 1)
        writes.incr("generation").hdel("h", "a")
        return "done"

    store.redis.hset("h", "a", "first")
    assert run_deletion_transaction(store.redis, "a", "h", "a", queue_writes) == "done"
    assert observed_values == [b"first", b"second"]
    assert (store.redis.exists("h"), store.redis.get("generation")) == (0, b"1")


def test_deletion_restarts_a_concurrent_transaction_on_its_subject(store):
    observed_values = []

    def queue_writes(writes):
        observed_values.append(store.redis.hget("h", "a"))
        if len(observed_values) == 1:
            run_deletion_transaction(store.redis, "a", "h", "a", lambda pipe: pipe.hdel("h", "a"))
        writes.set("k", 1)

    store.redis.hset("h", "a", "first")
    run_transaction(store.redis, "a", queue_writes)
    assert observed_values == [b"first", None]


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru", "volatile-ttl", "noeviction"])
def test_every_evicting_policy_gets_a_warning(store, set_config, policy):
    set_config("maxmemory", "1gb")
    set_config("maxmemory-policy", policy)
    assert any(policy in text for text in store.get_durability_warnings()) == (
        policy != "noeviction"
    )


@pytest.mark.parametrize(
    "write",
    [
        lambda client: client.set("k", 1),
        lambda client: client.pipeline().set("k", 1).get("k").execute(),
        lambda client: client.pipeline(transaction=False).set("k", 1).get("k").execute(),
        lambda client: client.eval("return redis.call('SET', KEYS[1], 1)", 1, "k"),
        lambda client: run_transaction(client, "subject", lambda writes: writes.set("k", 1)),
    ],
    ids=["command", "multi", "pipeline", "script", "watch"],
)
def test_writes_follow_the_address_to_the_new_primary(store, failover_address, write):
    with connect_redis(failover_address.url) as client:
        client.ping()
        failover_address.demote_primary()
        failover_address.switch_to(store.url)
        with pytest.raises(ResponseError) as raised:
            write(client)
        assert "read-only replica" in describe_redis_error(raised.value)
        write(client)
    assert store.redis.get("k") == b"1"
