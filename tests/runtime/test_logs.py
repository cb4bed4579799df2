import json
import logging
import os
import random
import sys

import pytest

from vcdstream.util.text import escape_line, join_lines
from vcdstream_daemon.runtime import output
from vcdstream_daemon.runtime.logs import JsonFormatter, TextFormatter

FORGING_NAME = "a\n2027-01-01 00:00:00 forged\r\x1b[2K\u2028\u202e\udce9.mp4"


def create_record(*arguments, exc_info=None):
    return logging.LogRecord("test", logging.ERROR, "", 0, "file %s", arguments, exc_info)


def test_any_text_becomes_one_encodable_line():
    generator = random.Random(1)
    alphabet = [*map(chr, range(0x100)), *map(chr, range(0x2020, 0x2070)), "\udc80", "日"]
    for _ in range(500):
        line = escape_line("".join(generator.choices(alphabet, k=20)))
        assert line.splitlines() == [line]
        assert not set(line) & set("\x00\x1b\x9b\u202e\u2066")
        assert line.encode().decode() == escape_line(line)
    assert escape_line("Café 日本 عربي 👩‍👧") == "Café 日本 عربي 👩‍👧"


def test_only_joined_lines_keep_their_line_breaks():
    table = join_lines(["a\nb", "c"])
    assert join_lines(["title", table]) == "title\na\\x0ab\nc"
    assert escape_line(f"{table}!") == "a\\x0ab\\x0ac!"


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_names_in_messages_and_tracebacks_forge_no_record(formatter):
    assert len(formatter.format(create_record(FORGING_NAME)).splitlines()) == 1
    try:
        raise ValueError(f"{FORGING_NAME} http://me:hunter2@example.org/")
    except ValueError:
        text = formatter.format(create_record("http://me:hunter2@x/", exc_info=sys.exc_info()))
    assert "ValueError" in text
    assert "hunter2" not in text
    assert not any(line.startswith("2027") for line in text.splitlines()[1:])


def test_json_record_keeps_the_message_unchanged():
    fields = json.loads(JsonFormatter().format(create_record(FORGING_NAME)))
    assert (fields["level"], fields["message"]) == ("error", f"file {FORGING_NAME}")
    assert fields["time"].endswith("Z")


def test_stalled_reader_blocks_no_caller_and_learns_of_dropped_lines(monkeypatch):
    monkeypatch.setattr(output, "WRITE_TIMEOUT_SECONDS", 0.05)
    read_descriptor, write_descriptor = os.pipe()
    writer = output.BackgroundLineWriter(write_descriptor, lambda count: f"dropped {count}")
    line_count = 3 * output.MAX_QUEUED_LINES
    for index in range(line_count):
        writer.write_line(f"{index:01000}")
    with os.fdopen(read_descriptor) as reader:
        indices = []
        while not (line := reader.readline()).startswith("dropped"):
            indices.append(int(line))
    os.close(write_descriptor)
    assert indices == list(range(line_count - int(line.split()[1])))
