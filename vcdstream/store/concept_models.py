"""The concept model and its intermediate training data, as NPY arrays. Pickles are rejected."""

import io
import secrets
from collections.abc import Iterator, Mapping

import numpy as np

from vcdstream.store.connection import RedisClient, StoreError, decode_text
from vcdstream.store.keys import CONCEPT_MODEL_KEY, get_training_key, get_training_key_pattern
from vcdstream.util.arrays import Array

_MODEL_FORMAT = b"1"
"""The version of the arrays, and of the descriptors that they were trained on."""
_WORKSPACE_TTL_SECONDS = 86400
_SCAN_BATCH_SIZE = 1000


class ConceptModelStore:
    """Holds the single concept model of a store."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def save_model(self, arrays: Mapping[str, Array]) -> None:
        """Replace the model atomically."""
        header = {"@format": _MODEL_FORMAT, "@version": secrets.token_hex(8).encode()}
        writes = self._redis.pipeline().delete(CONCEPT_MODEL_KEY)
        writes.hset(CONCEPT_MODEL_KEY, mapping=_encode_arrays(arrays) | header).execute()

    def get_version(self) -> bytes | None:
        """Return a token that changes with each `save_model`, or None if there is no model."""
        version: bytes | None = self._redis.hget(CONCEPT_MODEL_KEY, "@version")
        return version

    def load_model(self) -> dict[str, Array]:
        stored = self._redis.hgetall(CONCEPT_MODEL_KEY)
        fields = {decode_text(name): raw for name, raw in stored.items()}
        if not fields:
            raise StoreError("no concepts are trained yet: run `vcdstream concepts train DIR`")
        if fields.get("@format") != _MODEL_FORMAT:
            raise StoreError("another version of vcdstream trained the concepts: train them again")
        return {name: _decode_array(raw) for name, raw in fields.items() if name[0] != "@"}


class RedisWorkspace:
    """Passes arrays between the steps of one training run. It expires if the run is abandoned."""

    def __init__(self, redis: RedisClient, run: str) -> None:
        self._redis, self._run = redis, run

    def __getitem__(self, name: str) -> Mapping[str, Array]:
        return _LazyArrays(self._redis, get_training_key(self._run, name))

    def __setitem__(self, name: str, arrays: Mapping[str, Array]) -> None:
        key = get_training_key(self._run, name)
        writes = self._redis.pipeline().hset(key, mapping=_encode_arrays(arrays))
        writes.expire(key, _WORKSPACE_TTL_SECONDS).execute()

    def clear(self) -> None:
        pattern = get_training_key_pattern(self._run)
        for key in self._redis.scan_iter(pattern, count=_SCAN_BATCH_SIZE):
            self._redis.unlink(key)


class _LazyArrays(Mapping[str, Array]):
    """The arrays in one Redis hash, ordered by name. Each is fetched on access."""

    def __init__(self, redis: RedisClient, key: str) -> None:
        self._redis, self._key = redis, key

    def __getitem__(self, name: str) -> Array:
        if (raw := self._redis.hget(self._key, name)) is None:
            raise KeyError(name)
        return _decode_array(raw)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(map(decode_text, self._redis.hkeys(self._key))))

    def __len__(self) -> int:
        return int(self._redis.hlen(self._key))


def _encode_arrays(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    encoded = {}
    for name, array in arrays.items():
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        encoded[name] = file.getvalue()
    return encoded


def _decode_array(raw: bytes) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(raw), allow_pickle=False)
    except ValueError:
        raise StoreError("the stored concepts are damaged: train them again") from None
