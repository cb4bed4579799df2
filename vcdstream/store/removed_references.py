"""The last record of each removed reference, which reports of past periods need."""

import json

from vcdstream.model.references import Reference
from vcdstream.store.connection import RedisClient, encode_compact_json
from vcdstream.store.keys import build_key

REMOVED_REFERENCES_KEY = build_key("removed-references")


def queue_removed_reference(writes: RedisClient, reference: Reference) -> None:
    writes.hset(REMOVED_REFERENCES_KEY, reference.id, encode_compact_json(reference.to_dict()))


def list_removed_references(redis: RedisClient) -> list[Reference]:
    """Return them in any order, including ids that were added again since."""
    return [Reference.from_stored(json.loads(raw)) for raw in redis.hvals(REMOVED_REFERENCES_KEY)]
