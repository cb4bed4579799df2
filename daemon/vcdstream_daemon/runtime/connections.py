"""Passes the URLs of a command's Redis servers to its child processes."""

from vcdstream.store import Store
from vcdstream_daemon.runtime.private_redis import RedisServers
from vcdstream_daemon.settings import Settings


def resolve_redis_urls(settings: Settings, servers: RedisServers) -> Settings:
    """Return `settings` with the URLs of `servers`, so a child connects without starting them."""
    urls = {"redis_url": servers.store_url, "queue_url": servers.queue_url}
    return settings.model_copy(update=urls)


def open_store(settings: Settings) -> Store:
    assert settings.redis_url, "settings.redis_url is unset: call resolve_redis_urls first"
    return Store(settings.redis_url, settings.queue_url)
