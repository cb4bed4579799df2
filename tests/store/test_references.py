import random
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from redis import Redis, RedisError

from tests.app.harness import wait_until
from tests.factories import make_reference
from vcdstream.library import Library
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore
from vcdstream.store import Store, StoreError
from vcdstream.store.durability import DiskWriteError
from vcdstream.store.keys import BLOBS_PREFIX, FORMAT_KEY
from vcdstream.store.live_status import SourceStatus
from vcdstream.store.memory import InsufficientMemoryError


@pytest.mark.parametrize("seed", range(3))
def test_redis_store_matches_in_memory_store(store, seed):
    rng, model, versions = random.Random(seed), InMemoryReferenceStore(), [None]
    for step in range(60):
        id = rng.choice(["a", "a:b", "é */{x}"])
        old, generation = model.get_reference(id), store.shelf.get_generation()
        new = make_reference(id, f"v{step}", size=step, content=Span(1, 2), stills=(Span(0, 1),))
        versions.append(new.version)
        method_name, *arguments = rng.choice(
            [
                ("put_reference", new, {"chunks": rng.randbytes(9)}, old and old.version),
                ("put_reference", new, {}, rng.choice(versions)),
                (
                    "update_reference",
                    id,
                    partial(replace, metadata={"n": str(step)}, excluded=(Span(3, 4),), size=step),
                    {"chunks": rng.randbytes(9)},
                ),
                ("remove_reference", id),
            ]
        )
        result = getattr(store.shelf, method_name)(*arguments)
        assert result == getattr(model, method_name)(*arguments)
        assert bool(result) == (store.shelf.get_generation() > generation)
        assert store.shelf.list_references() == model.list_references()
    assert store.shelf.get_blobs(versions[1:], "chunks") == model.get_blobs(versions[1:], "chunks")
    assert [store.shelf.get_by_version(version) for version in versions[1:]] == list(
        map(model.get_by_version, versions[1:])
    )
    references = model.list_references()
    assert store.shelf.get_totals() == (
        len(references),
        30 * len(references),
        sum(reference.size for reference in references),
    )


def test_only_one_concurrent_put_of_an_id_succeeds(store):
    def put_version(n):
        return store.shelf.put_reference(make_reference("ad", f"v{n}"), {"chunks": b"x"}, None)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(put_version, range(8))) == 1
    assert len(store.redis.keys(BLOBS_PREFIX + ":*")) == 1


def test_reference_exceeding_available_memory_is_rejected_atomically(store):
    store.redis.config_set("maxmemory", store.get_memory_usage().used + 3_000_000)
    try:
        assert store.shelf.put_reference(make_reference("small"), {"chunks": bytes(100_000)}, None)
        with pytest.raises(InsufficientMemoryError, match=r"large needs about 4\.0 MB"):
            store.shelf.put_reference(make_reference("large"), {"chunks": bytes(2_000_000)}, None)
    finally:
        store.redis.config_set("maxmemory", 0)
    assert [reference.id for reference in store.shelf.list_references()] == ["small"]


def test_put_fails_if_the_library_changed_since_the_given_generation(store):
    generation = store.shelf.get_generation()
    assert store.shelf.put_reference(make_reference("a"), {}, None, generation)
    assert not store.shelf.put_reference(make_reference("b"), {}, None, generation)


def test_concurrent_edits_of_one_reference_are_all_kept(store):
    store.shelf.put_reference(make_reference(), {}, None)
    library = Library(store.shelf)

    def edit_reference(index):
        library.add_excluded_spans("ad", [(index, index + 0.5)])
        library.edit_reference("ad", metadata={"brand": "Acme"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(edit_reference, range(24)))
    reference = library.reference("ad")
    assert reference.excluded == tuple((index, index + 0.5) for index in range(24))
    assert reference.metadata == {"brand": "Acme"}


def test_stored_metadata_that_is_not_text_is_read_as_text(store):
    metadata = {"owner_id": 5, "tags": ["é"], "note": None, "name": "a\udc80"}
    store.shelf.put_reference(make_reference(metadata=metadata), {}, None)
    expected = {"owner_id": "5", "tags": '["é"]', "note": "null", "name": "a?"}
    assert store.shelf.get_reference("ad").metadata == expected


def test_reference_is_removed_at_maxmemory(store):
    store.shelf.put_reference(make_reference(), {"chunks": b"x"}, None)
    store.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(InsufficientMemoryError):
            Library(store.shelf).set_metadata("ad", {"brand": "Acme"})
        assert store.shelf.remove_reference("ad")
    finally:
        store.redis.config_set("maxmemory", 0)
    assert store.shelf.get_totals() == (0, 0, 0)
    assert store.shelf.get_history("ad")[0].end < float("inf")


def test_library_is_usable_without_permission_for_info(store):
    store.redis.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-@dangerous")
    try:
        with closing(Store(store.url.replace("://", "://app:pw@"))) as restricted_store:
            usage = restricted_store.get_memory_usage()
            assert usage.used > 0 and usage.limit is None
            assert restricted_store.shelf.put_reference(make_reference(), {"chunks": b"x"}, None)
            assert restricted_store.shelf.remove_reference("ad")
    finally:
        store.redis.acl_deluser("app")


def test_change_that_redis_cannot_append_to_its_file_is_an_error(store, tmp_path_factory):
    def is_listening():
        with suppress(RedisError), Redis.from_url(url) as client:
            return client.ping()

    directory = tmp_path_factory.mktemp("disk")
    url, executable = f"unix://{directory}/socket", store.redis.info("server")["executable"]
    options = "--port", "0", "--appendonly", "yes", "--unixsocket", directory / "socket"
    # The server inherits that SIGXFSZ is ignored, so its write fails as on a full disk.
    server = subprocess.Popen(
        [shutil.which(Path(executable).name), *options],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        restore_signals=False,
    )
    try:
        wait_until(is_listening)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        with closing(Store(url)) as full_store:
            assert full_store.shelf.put_reference(make_reference("small"), {"b": b"x"}, None)
            with pytest.raises(DiskWriteError, match="large is not saved"):
                full_store.shelf.put_reference(make_reference("large"), {"b": bytes(200_000)}, None)
            with pytest.raises(DiskWriteError):  # It is in memory, but not `unchanged`.
                full_store.shelf.update_reference("large", lambda reference: reference)
            with pytest.raises(DiskWriteError):
                full_store.shelf.remove_reference("small")
    finally:
        server.kill()
        server.wait()


def test_newer_store_format_is_rejected(store):
    store.redis.set(FORMAT_KEY, 2)
    with pytest.raises(StoreError, match=r"has format 2.*upgrade"):
        Store(store.url)


def test_durability_warnings_report_eviction_and_no_persistence(store):
    store.redis.config_set("maxmemory", 10**9, "maxmemory-policy", "allkeys-lru")
    try:
        eviction_warning, persistence_warning = store.get_durability_warnings()
    finally:
        store.redis.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    assert "evicts" in eviction_warning
    assert "would lose everything" in persistence_warning


def test_source_status_expires_after_its_ttl(store):
    status = SourceStatus("one", "up", conditions=("black",))
    store.live.publish_statuses(status)
    store.live.publish_statuses(SourceStatus("two", "up"), ttl=-1)
    assert store.live.list_statuses() == [status]
