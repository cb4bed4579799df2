import gzip
import os
import random
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgpack
import pytest

from tests.factories import NOON, make_airing, make_reference
from tests.store.test_log import read_log, replay_stream
from tests.upgrades.releases import RELEASED_DIRECTORY
from vcdstream.model.records import Span
from vcdstream.store import Store, StoreError, backup
from vcdstream.store.backup import create_backup, restore_backup
from vcdstream.store.keys import GENERATION_KEY, RESTORING_KEY, STORE_ID_KEY, build_key
from vcdstream.store.verdicts import Verdict


@pytest.fixture
def backup_path(store, tmp_path):
    store.shelf.put_reference(make_reference("ad"), {"chunks": b"\0\xff", "proxy/0": b"p"}, None)
    store.shelf.put_reference(make_reference("gone"), {"chunks": b"g"}, None)
    store.shelf.remove_reference("gone")
    events = [make_airing(NOON + 60 * n, id=f"a{n}") for n in range(3)] + [
        make_airing(0, event="start")
    ]
    store.log.write_results("one", events, [Span(NOON, NOON + 600)], run="r")
    store.log.write_results(
        "one", [make_airing(id="again")], run="s", verdict=Verdict("/caf\udce9", "clean")
    )
    store.log.set_review("a1", "rejected")
    store.coverage.record_gap_cause("one", NOON + 600, "stopped")
    store.redis.xgroup_create(store.events.KEY, "billing", "0")
    store.redis.xreadgroup("billing", "me", {store.events.KEY: ">"}, count=2)
    store.redis.rpush(build_key("other", "list"), 1, 2)
    store.redis.set(build_key("other", "string"), "x", ex=86400)
    assert create_backup(store, tmp_path / "saved") == (1, 4)
    return tmp_path / "saved"


def dump_all_keys(redis):
    readers = {
        b"string": redis.get,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"set": redis.smembers,
        b"hash": redis.hgetall,
        b"zset": lambda key: redis.zrange(key, 0, -1, withscores=True),
        b"stream": lambda key: (redis.xrange(key), redis.xpending(key, "billing")),
    }
    keys = set(redis.keys()) - {GENERATION_KEY.encode(), build_key("live", "last-backup").encode()}
    return {key: (readers[redis.type(key)](key), redis.ttl(key) > 0) for key in keys}


def test_restore_reproduces_every_key(store, backup_path):
    before = dump_all_keys(store.redis)
    store.redis.flushall()
    assert restore_backup(store.redis, backup_path) == (1, 4)
    assert dump_all_keys(store.redis) == before
    assert backup_path.stat().st_mode & 0o077 == 0


def test_non_empty_store_and_unrelated_file_are_not_overwritten(store, backup_path, tmp_path):
    with pytest.raises(StoreError, match="not empty"):
        restore_backup(store.redis, backup_path)
    (other := tmp_path / "advert.mp4").write_text("content")
    with pytest.raises(StoreError, match="is not a backup"):
        create_backup(store, other)
    assert other.read_text() == "content"
    create_backup(store, backup_path)


def test_invalid_backup_leaves_store_unchanged(store, backup_path):
    store.redis.flushall()
    intact, newer_format = (
        backup_path.read_bytes(),
        gzip.compress(msgpack.packb(["vcdstream backup", 99])),
    )
    for data, message in (
        (intact[:-9], "truncated"),
        (b"", "not a vcdstream"),
        (newer_format, "format 99"),
    ):
        backup_path.write_bytes(data)
        with pytest.raises(StoreError, match=message):
            restore_backup(store.redis, backup_path)
        assert store.redis.keys() == []


def test_interrupted_restore_blocks_store_until_repeated(store, backup_path):
    store.redis.set(RESTORING_KEY, 1)
    with pytest.raises(StoreError, match="has not finished"):
        Store(store.url)
    restore_backup(store.redis, backup_path)
    with closing(Store(store.url)) as restored:
        assert restored.log.get_totals() == {("one", "full"): 3}


def test_backup_and_restore_commands_move_a_store(cli, store, backup_path):
    assert cli("backup", backup_path, "--redis-url", store.url).returncode == 0
    assert cli("restore", backup_path).stdout == "Restored 1 reference and 4 airings\n"
    records = cli("alerts", "--json", "--since", "2027-01-01").records
    assert [record["id"] for record in records] == ["a0", "a2"]


def test_backup_of_another_store_is_not_replaced(store, backup_path, cli):
    original = backup_path.read_bytes()
    assert "there is no store" in cli("backup", backup_path).stderr
    store.redis.flushall()
    with pytest.raises(StoreError, match="backup of another store"):
        create_backup(store, backup_path)
    assert backup_path.read_bytes() == original
    restore_backup(store.redis, backup_path)
    create_backup(store, backup_path)
    assert store.get_last_backup_time()


def test_released_backup_is_replaced_only_by_a_store_that_shares_its_data(store, tmp_path):
    path = Path(shutil.copy(max(RELEASED_DIRECTORY.glob("*.backup")), tmp_path))
    with pytest.raises(StoreError, match="backup of another store"):
        create_backup(store, path)
    restore_backup(store.redis, path)
    create_backup(store, path)


def test_backup_at_maxmemory(store, backup_path, tmp_path):
    store.redis.delete(STORE_ID_KEY)
    store.redis.config_set("maxmemory", 1)
    try:
        for _ in range(2):
            assert create_backup(store, tmp_path / "full") == (1, 4)
    finally:
        store.redis.config_set("maxmemory", 0)
    assert store.redis.exists(STORE_ID_KEY)


@pytest.mark.parametrize("seed", range(3))
def test_backup_under_load_has_the_events_of_every_airing(store, tmp_path, monkeypatch, seed):
    rng, ids, pack = random.Random(seed), [], msgpack.packb

    def write_and_pack(record):
        for _ in range(2 if len(ids) < 60 else 0):
            ids.append(f"a{len(ids)}")
            airing = make_airing(NOON + 60 * len(ids), id=ids[-1])
            store.log.write_results("one", [airing], run="r")
            store.log.set_review(rng.choice(ids), rng.choice(["confirmed", "rejected"]))
        return pack(record)

    write_and_pack([])
    with monkeypatch.context() as patch:
        patch.setattr(backup, "_BATCH_SIZE", 10)
        patch.setattr(msgpack, "packb", write_and_pack)
        create_backup(store, tmp_path / "saved")
    store.redis.flushall()
    restore_backup(store.redis, tmp_path / "saved")
    assert len(read_log(store)) == store.log.get_totals()["one", "full"] > 10
    assert replay_stream(store) == read_log(store)


def test_files_are_restored_with_their_times_and_references_follow_uploads(store, tmp_path):
    old_directory, new_directory = tmp_path / "old", tmp_path / "new"
    contents = {"uploads/1/ad.mp4": os.urandom(5 << 20), "evidence/_ab/ab.json": b""}
    for name, content in contents.items():
        (old_directory / name).parent.mkdir(parents=True)
        (old_directory / name).write_bytes(content)
        os.utime(old_directory / name, (NOON, NOON))
    reference = replace(make_reference(), path=str(old_directory / "uploads/1/ad.mp4"))
    store.shelf.put_reference(reference, {}, None)
    create_backup(store, tmp_path / "saved", old_directory, list(old_directory.iterdir()))
    store.redis.flushall()
    restore_backup(store.redis, tmp_path / "saved", new_directory)
    for name, content in contents.items():
        assert (new_directory / name).read_bytes() == content
        assert (new_directory / name).stat().st_mtime == NOON
    assert store.shelf.get_reference("ad").path == str(new_directory / "uploads/1/ad.mp4")


def test_file_outside_the_data_directory_is_rejected(store, tmp_path):
    records = ["vcdstream backup", 1], ["file", b"uploads/../../x", [0, 0, b"x"]]
    (tmp_path / "saved").write_bytes(gzip.compress(b"".join(map(msgpack.packb, records))))
    with pytest.raises(StoreError, match="invalid name"):
        restore_backup(store.redis, tmp_path / "saved", tmp_path / "data")
