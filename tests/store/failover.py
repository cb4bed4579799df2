"""A Redis address that can be moved to another server, as a managed Redis's is at a failover."""

import socket
from contextlib import contextmanager

from redis import Redis
from redis.connection import parse_url

from vcdstream_daemon.runtime.private_redis import PrivateRedisServer


class FailoverAddress:
    """A symbolic link to a server's socket. Moving it leaves open connections unchanged."""

    def __init__(self, link_path, primary_url, unreachable_port):
        self.url = f"unix://{link_path}"
        self._link_path = link_path
        self._primary_url = primary_url
        self._unreachable_port = unreachable_port
        self.switch_to(primary_url)

    def demote_primary(self):
        with Redis.from_url(self._primary_url) as client:
            client.replicaof("127.0.0.1", self._unreachable_port)

    def switch_to(self, url):
        self._link_path.unlink(missing_ok=True)
        self._link_path.symlink_to(parse_url(url)["path"])


@contextmanager
def open_failover_address(directory):
    server = PrivateRedisServer(directory)
    server.attach_user()
    try:
        server.wait_until_ready()
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            yield FailoverAddress(directory / "link", server.url, unused.getsockname()[1])
    finally:
        server.detach_user()
