"""The Redis client, which recovers from a failover and can read and delete at `maxmemory`."""

from collections.abc import Sequence
from typing import Any

from redis import Redis, ResponseError
from redis.client import Pipeline
from redis.exceptions import MasterDownError, OutOfMemoryError, ReadOnlyError

QueuedCommand = tuple[Sequence[Any], dict[str, Any]]
"""An entry of a pipeline's `command_stack`: the arguments, and the parser's options."""

RUN_COMMANDS_LUA = """
local function run_commands(index)
    local replies = {}
    while index <= #ARGV do
        local last_index = index + tonumber(ARGV[index])
        replies[#replies + 1] = redis.call(unpack(ARGV, index + 1, last_index))
        index = last_index + 1
    end
    return replies
end
"""
"""Defines `run_commands(index)`, which runs the output of `flatten_commands` at `ARGV[index]`."""

_NON_ALLOCATING_COMMANDS = frozenset(
    "EXISTS GET HEXISTS HGET HGETALL HKEYS HLEN HMGET HVALS LLEN LRANGE MGET PTTL "  # noqa: SIM905
    "SCARD SISMEMBER SMEMBERS STRLEN TTL TYPE XLEN XPENDING XRANGE XREVRANGE ZCARD ZCOUNT "
    "ZRANGE ZRANGEBYSCORE ZREVRANGE ZREVRANGEBYSCORE ZSCORE DEL HDEL SREM UNLINK XACK ZREM".split()
)
"""Redis accepts these at `maxmemory`, except inside MULTI."""


def is_replica_error(error: BaseException) -> bool:
    """Return whether `error` is a replica's rejection, including one from a script or EXEC."""
    return isinstance(error, ReadOnlyError | MasterDownError) or (
        isinstance(error, ResponseError) and "READONLY You can't write" in str(error)
    )


def flatten_commands(commands: Sequence[QueuedCommand]) -> list[Any]:
    """Return each command's argument count, followed by its arguments."""
    flattened: list[Any] = []
    for (name, *arguments), _ in commands:
        words = [*name.split(), *arguments]
        flattened += [len(words), *words]
    return flattened


class _ReconnectingMixin:
    """Reconnects after a replica rejects a command.

    A failover moves the server's address to the new primary, but leaves open connections on the
    demoted one.
    """

    connection_pool: Any

    def parse_response(self, connection: Any, command_name: Any, **options: Any) -> Any:
        try:
            return super().parse_response(connection, command_name, **options)  # type: ignore[misc]
        except ResponseError as error:
            if is_replica_error(error):
                connection.mark_for_reconnect()  # A pipeline still has replies to read.
                self.connection_pool.disconnect(inuse_connections=False)
            raise


class FailoverClient(_ReconnectingMixin, Redis):
    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _FailoverPipeline(
            self.connection_pool, self.response_callbacks, transaction, shard_hint
        )


class _FailoverPipeline(_ReconnectingMixin, Pipeline):
    def execute(self, raise_on_error: bool = True) -> list[Any]:
        """At `maxmemory`, run an unwatched transaction of reads and deletions as a script."""
        commands, is_watching = self.command_stack, self.watching
        try:
            return super().execute(raise_on_error)
        except OutOfMemoryError:
            names = {arguments[0] for arguments, _ in commands}
            if is_watching or not names <= _NON_ALLOCATING_COMMANDS:
                raise
        client: Any = FailoverClient(connection_pool=self.connection_pool)
        script = RUN_COMMANDS_LUA + "return run_commands(1)"
        replies = client.eval(script, 0, *flatten_commands(commands))
        return [
            self._parse_reply(reply, command)
            for reply, command in zip(replies, commands, strict=True)
        ]

    def _parse_reply(self, reply: Any, command: QueuedCommand) -> Any:
        (name, *_), options = command
        callbacks: Any = self.response_callbacks
        parse = callbacks.get(name)
        options.pop("keys", None)  # Only for redis-py's client-side cache.
        return parse(reply, **options) if parse else reply
