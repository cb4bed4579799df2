"""The live sources to watch: those in the settings, and those in the store."""

import logging
from hashlib import sha256
from typing import cast

from pydantic import TypeAdapter, ValidationError

from vcdstream.store import Store
from vcdstream.store.keys import STORED_SOURCES_KEY, get_lease_key, get_playlist_key
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.ingest.live.channel_list import read_channel_list
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.source_names import build_default_name, get_stable_address
from vcdstream_daemon.settings.sources import IptvPlaylist, Source, index_by_name

_SOURCE_LIST_ADAPTER = TypeAdapter(list[Source])

log = logging.getLogger(__name__)


class SourceRegistry:
    def __init__(self, settings: Settings, store: Store) -> None:
        """Read the M3U playlists. Raise `VcdstreamError` if the configuration is invalid."""
        self._store, self._recorder_names = store, set(settings.recorders)
        playlist_sources = [
            source for playlist in settings.playlists for source in self._read_playlist(playlist)
        ]
        try:
            self.configured_sources = index_by_name(
                self.restore_names([*settings.sources, *playlist_sources])
            )
        except ValueError as error:
            raise VcdstreamError(str(error)) from None

    def get_all_sources(self) -> dict[str, Source]:
        """Return the sources by name. A configured source or recorder overrides a stored one."""
        stored_sources = {
            name: source
            for name, source in self.get_stored_sources().items()
            if name not in self._recorder_names
        }
        return stored_sources | self.configured_sources

    def restore_names(self, sources: list[Source]) -> list[Source]:
        """Give each source that has its default name the one under which its history is stored."""
        known_names = {*self._store.coverage.list_sources(), *self.get_stored_sources()}
        return [
            source.model_copy(update={"name": address})
            if (address := get_stable_address(source.url)) in known_names
            and source.name == build_default_name(source.url)
            else source
            for source in sources
        ]

    def get_public_names(self) -> dict[str, str]:
        """Map each name that contains its source's URL path to one that reveals no secret."""
        return {
            name: build_default_name(source.url)
            for name, source in self.get_all_sources().items()
            if "/" in name and name == get_stable_address(source.url)
        }

    def is_recorder(self, name: str, lease_name: str) -> bool:
        """Return whether `name` is a recorder in the settings, or of a `run` that is running."""
        if name in self._recorder_names:
            return True
        is_leased = self._store.volatile.exists(get_lease_key(lease_name))
        return bool(is_leased and self._store.coverage.is_recorded(name))

    def get_stored_sources(self) -> dict[str, Source]:
        records = cast(list[bytes], self._store.redis.hvals(STORED_SOURCES_KEY))
        try:
            return index_by_name(map(Source.model_validate_json, records))
        except ValidationError:
            message = f"the stored sources are damaged (Redis key {STORED_SOURCES_KEY})"
            raise VcdstreamError(message) from None

    def put_sources(self, *sources: Source) -> None:
        records = {source.name: source.model_dump_json() for source in sources}
        self._store.redis.hset(STORED_SOURCES_KEY, mapping=records)

    def remove_sources(self, *names: str) -> None:
        self._store.redis.hdel(STORED_SOURCES_KEY, *names)

    def _read_playlist(self, playlist: IptvPlaylist) -> list[Source]:
        """Return the playlist's sources. If a download fails, use the last successful result."""
        if "://" not in playlist.location:
            return read_channel_list(playlist)
        cache_key = get_playlist_key(sha256(playlist.model_dump_json().encode()).hexdigest())
        try:
            sources = read_channel_list(playlist)
        except VcdstreamError as error:
            if not (cached_json := self._store.redis.get(cache_key)):
                raise
            log.warning("%s; using the cached channel list", error)
            return _SOURCE_LIST_ADAPTER.validate_json(cast(bytes, cached_json))
        self._store.redis.set(cache_key, _SOURCE_LIST_ADAPTER.dump_json(sources))
        return sources
