from functools import partial

import pytest
from redis import ConnectionError

from vcdstream.store.write_buffer import WriteBuffer


class FakeRedis:
    def __init__(self, failing_values=()):
        self.failing_values, self.attempts, self.values = set(failing_values), [], []

    def write_value(self, value):
        self.attempts.append(value)
        if value in self.failing_values:
            raise ConnectionError("connection refused")
        self.values.append(value)


def put_values(buffer, redis, **value_by_key):
    for key, value in value_by_key.items():
        buffer.put_write(key, partial(redis.write_value, value))


def test_failed_write_and_its_successors_are_retried_in_order():
    buffer, redis = WriteBuffer("tv"), FakeRedis(failing_values=[2])
    put_values(buffer, redis, a=1, b=2, c=3)
    assert not buffer.flush()
    assert (redis.values, buffer.size) == ([1], 2)
    redis.failing_values.clear()
    assert buffer.flush()
    assert (redis.values, buffer.size) == ([1, 2, 3], 0)


def test_write_with_the_same_key_is_replaced_in_position():
    buffer, redis = WriteBuffer("tv"), FakeRedis()
    put_values(buffer, redis, a=1, b=2)
    buffer.put_write("a", partial(redis.write_value, 3), size=10)
    assert buffer.size == 11
    assert buffer.flush_if_due()
    assert redis.values == [3, 2]


@pytest.mark.parametrize(("retry_interval_seconds", "expected_attempts"), [(3600, 1), (0, 3)])
def test_flush_if_due_waits_for_the_retry_interval(retry_interval_seconds, expected_attempts):
    buffer, redis = WriteBuffer("tv", retry_interval_seconds), FakeRedis(failing_values=[1])
    put_values(buffer, redis, a=1)
    assert [buffer.flush_if_due() for _ in range(3)] == [False] * 3
    assert len(redis.attempts) == expected_attempts


def test_each_outage_is_logged_once(caplog):
    buffer, redis = WriteBuffer("tv"), FakeRedis()
    for failing_values in ({1}, {1}, set(), {1}, {1}):
        redis.failing_values = failing_values
        put_values(buffer, redis, a=1)
        buffer.flush()
    assert caplog.text.count("tv: results are buffered") == 2


def test_other_errors_propagate():
    buffer = WriteBuffer("tv")
    buffer.put_write("a", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        buffer.flush()
