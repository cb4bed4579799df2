"""Checks the examples in docs/delivery.md, which users copy."""

import json
import re
from pathlib import Path

import pytest

from tests.factories import make_airing
from vcdstream.store.keys import EVENTS_KEY

PAGE_TEXT = (Path(__file__).parents[2] / "docs/delivery.md").read_text()


def test_page_shows_and_documents_each_record_field(store):
    store.log.write_results("tv", [make_airing(0)], run="run")
    record = store.events.read_events("0")[-1][1]
    assert (
        json.loads(re.search(r"```json(.*?)```", PAGE_TEXT, re.DOTALL)[1]).keys() == record.keys()
    )
    assert [field for field in record if f"`{field}`" not in PAGE_TEXT] == []


def test_example_consumer_rereads_an_unacknowledged_record(store, redis_url):
    def raise_interrupted(record):
        raise InterruptedError(record["event"])

    program = re.search(r"```python\n(import json.*?)```", PAGE_TEXT, re.DOTALL)[1]
    program = program.replace("redis://localhost", redis_url)
    store.log.write_results("tv", [make_airing(0)], run="run")
    store.redis.xgroup_create(EVENTS_KEY, "billing", "0")
    for _ in range(2):
        with pytest.raises(InterruptedError, match="start"):
            exec(program, {"handle": raise_interrupted})
