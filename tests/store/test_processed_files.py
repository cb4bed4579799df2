from vcdstream.store.processed_files import FileEdition, ProcessedFileStore


def test_processed_file_is_found_by_path_and_by_content(store):
    files = ProcessedFileStore(store.redis)
    files.set_stat("/in/späť.ts", "1 2 3")
    store.redis.hset("vcdstream:folders:names", "content", "/in/späť.ts")
    assert files.get_stats(["/in/other.ts", "/in/späť.ts"]) == [None, "1 2 3"]
    assert [files.get_path(id) for id in ("content", "other")] == ["/in/späť.ts", None]


def test_edition_is_stored_as_a_json_array(store):
    files, edition = ProcessedFileStore(store.redis), FileEdition(2, 100, ["ab", ""])
    assert files.get_edition("/in/a.ts") is None
    files.set_edition("/in/a.ts", edition)
    assert store.redis.hget("vcdstream:folders:samples", "/in/a.ts") == b'[2, 100, ["ab", ""]]'
    assert files.get_edition("/in/a.ts") == edition
