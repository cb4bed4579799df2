"""The progress of look-back. It is stored with the log, so a backup restores both together."""

import fcntl
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vcdstream.model.references import Reference
from vcdstream.store import Store, keys
from vcdstream.store.connection import RedisClient, decode_text


@contextmanager
def lock_archive(data_dir: Path) -> Iterator[str | None]:
    """Yield the id of the archive in `data_dir`, or None while another process holds its lock."""
    with (data_dir / "lookback.id").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
            return
        if not file.tell():
            file.write(secrets.token_hex(8))
        file.seek(0)
        yield file.read()


class LookbackCheckpoint:
    """The progress through one machine's archive."""

    def __init__(self, store: Store, archive_id: str) -> None:
        self._redis: RedisClient = store.redis
        self._finished_key = keys.get_lookback_finished_key(archive_id)
        self._current_key = keys.get_lookback_current_key(archive_id)
        self._progress_key = keys.get_lookback_progress_key(archive_id)

    def get_unfinished_references(self, library: Sequence[Reference]) -> list[Reference]:
        """Return the references of `library` that no pass has finished, oldest first."""
        finished = set(map(decode_text, self._redis.smembers(self._finished_key)))
        if removed := finished - set(map(_get_member_name, library)):
            self._redis.srem(self._finished_key, *removed)
        unfinished = (
            reference for reference in library if _get_member_name(reference) not in finished
        )
        return sorted(unfinished, key=lambda reference: reference.added_at)

    def get_interrupted_references(self, references: Sequence[Reference]) -> list[Reference]:
        """Return those of `references` that belong to an unfinished pass."""
        current = set(map(decode_text, self._redis.smembers(self._current_key)))
        return [reference for reference in references if _get_member_name(reference) in current]

    def begin_pass(self, references: Sequence[Reference]) -> None:
        transaction = self._redis.pipeline().delete(self._current_key, self._progress_key)
        transaction.sadd(self._current_key, *map(_get_member_name, references)).execute()

    def finish_pass(self, references: Sequence[Reference]) -> None:
        transaction = self._redis.pipeline().delete(self._current_key, self._progress_key)
        transaction.sadd(self._finished_key, *map(_get_member_name, references)).execute()

    def get_positions(self) -> dict[str, float]:
        """Return, by recording id, the source time up to which everything is decided."""
        return {
            decode_text(recording_id): float(time)
            for recording_id, time in self._redis.hgetall(self._progress_key).items()
        }

    def save_position(self, recording_id: str, time: float) -> None:
        self._redis.hset(self._progress_key, recording_id, repr(float(time)))


def _get_member_name(reference: Reference) -> str:
    """Include `added_at`, because a reference that is removed and re-added keeps its version."""
    return f"{reference.version} {reference.added_at!r}"
