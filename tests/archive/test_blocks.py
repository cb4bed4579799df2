import random
import struct
import zlib
from datetime import UTC, datetime
from itertools import accumulate

import msgpack
import numpy as np
import pytest

from vcdstream.archive import blocks as block_format
from vcdstream.archive.blocks import ArchiveClock, read_blocks
from vcdstream.archive.writer import ArchiveBlockBuilder
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk, SampledFrame
from vcdstream.model.records import Span
from vcdstream.pipeline import StepResult

FEED_SECONDS = 45


def build_noise_blocks(clock=lambda _: None, source="five"):
    """Yield the blocks of random noise, which is the least compressible feed."""
    rng, builder = np.random.default_rng(1), ArchiveBlockBuilder(source, clock)
    for time in np.arange(0, FEED_SECONDS, 0.45).tolist():
        luma = rng.integers(256, size=(90, 160), dtype=np.uint8).repeat(2, 0).repeat(2, 1)
        frame = SampledFrame(time, luma, np.dstack([luma] * 3), luma)
        chunk = AudioChunk(
            time, rng.normal(0, 0.1, round(0.45 * AUDIO_SAMPLE_RATE)).astype(np.float32)
        )
        searched = [Span(max(time - 0.45, 0), time)]
        yield from builder.add_step(StepResult(time, [], searched, [frame], [chunk], 0, time))
    yield from builder.flush()


@pytest.fixture(scope="module")
def blocks():
    return [block.to_bytes() for block in build_noise_blocks(source="caf\udce9.mp4")]


def test_noise_takes_under_25_mb_per_hour(blocks):
    assert sum(map(len, blocks)) * 3600 / FEED_SECONDS < 25e6


def test_blocks_round_trip(blocks):
    decoded = list(read_blocks(b"".join(blocks)))
    assert [block.to_bytes() for block in decoded] == blocks
    assert {block.source for block in decoded} == {"caf\udce9.mp4"}
    rows = list(accumulate(len(block.audio_rows) for block in decoded))
    assert [block.first_row for block in decoded[1:]] == rows[:-1]


@pytest.mark.parametrize("seed", range(30))
def test_corruption_loses_only_one_block(blocks, seed):
    rng = random.Random(seed)
    damaged_index = rng.randrange(len(blocks))
    offset = rng.randrange(rng.choice([16, len(blocks[damaged_index])]))
    tail = rng.choice(
        [b"", bytes([blocks[damaged_index][offset] ^ 255]) + blocks[damaged_index][offset + 1 :]]
    )
    data = b"".join(
        [
            *blocks[:damaged_index],
            blocks[damaged_index][:offset] + tail,
            *blocks[damaged_index + 1 :],
        ]
    )
    assert [block.to_bytes() for block in read_blocks(data)] == blocks[:damaged_index] + blocks[
        damaged_index + 1 :
    ]


def test_blocks_of_later_version_are_skipped(blocks, monkeypatch):
    monkeypatch.setattr(block_format, "BLOCK_FORMAT_VERSION", block_format.BLOCK_FORMAT_VERSION - 1)
    assert not list(read_blocks(b"".join(blocks)))


def test_version_1_blocks_are_read(blocks):
    def convert_to_version_1(block):
        *head, first_row, audio = msgpack.unpackb(block[14:])
        body = msgpack.packb([*head, zlib.compress(b"chunk rows"), first_row, audio])
        return struct.pack("<4sHII", b"vcdL", 1, len(body), zlib.crc32(body)) + body

    old = b"".join(map(convert_to_version_1, blocks))
    assert [block.to_bytes() for block in read_blocks(old)] == blocks


def test_later_block_corrects_clock():
    clock_steps, clock = [], ArchiveClock()

    def get_live_time(time):
        return datetime.fromtimestamp(1000 + time + (7 if clock_steps and time >= 8 else 0), UTC)

    for block in build_noise_blocks(get_live_time):
        clock.add_block(block)
        clock_steps.append(True)
    assert [clock(time) for time in (7.5, 8.5, 44.5)] == [1007.5, 1015.5, 1051.5]
