"""A Redis primary and its replica, behind one address that a failover moves."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from redis import Redis

from tests.app.harness import wait_until


class ReplicatedRedis:
    def __init__(self, link_path, socket_paths):
        self.url = f"unix://{link_path}"
        self._link_path, self._socket_paths = link_path, socket_paths
        self._move_address()

    def fail_over(self, seconds):
        """Swap the roles. The address follows `seconds` later, and open connections never do."""
        with self._connect(0) as primary, self._connect(1) as replica:
            wait_until(lambda: replica.info("replication").get("master_link_status") == "up")
            wait_until(lambda: primary.info("replication")["slave0"]["state"] == "online")
            primary.execute_command("FAILOVER")
            wait_until(lambda: replica.info("replication")["role"] == "master")
        time.sleep(seconds)
        self._socket_paths.reverse()
        self._move_address()

    def _connect(self, index):
        return Redis(unix_socket_path=str(self._socket_paths[index]))

    def _move_address(self):
        new_link_path = self._link_path.with_suffix(".new")
        new_link_path.symlink_to(self._socket_paths[0])
        new_link_path.replace(self._link_path)


@contextmanager
def open_replicated_redis(directory):
    with ExitStack() as stack:
        socket_paths, replica_options = [], []
        for name in ("first", "second"):
            (directory / name).mkdir(parents=True)
            socket_paths.append(directory / name / "socket")
            with socket.create_server(("127.0.0.1", 0)) as unused:
                port = str(unused.getsockname()[1])
            command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
            command += ["--unixsocket", socket_paths[-1], "--dir", directory / name]
            command += ["--repl-diskless-sync-delay", "0", *replica_options]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(server.kill)
            wait_until(socket_paths[-1].exists)
            replica_options = ["--replicaof", "127.0.0.1", port]
        yield ReplicatedRedis(directory / "link", socket_paths)
