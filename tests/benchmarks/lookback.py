"""Measures look-back: its accuracy on the exam's feeds, and its time for a day of archive.

The day repeats the exam's plain feed without its copies, with whole references inserted. Additional
references are the exam's own, rotated or negated, with different audio descriptors.
"""

import pickle
import random
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from itertools import cycle, islice, product
from pathlib import Path

import cv2
import numpy as np

from tests.benchmarks import exam
from tests.benchmarks.common import (
    create_argument_parser,
    list_files,
    measure_time,
    print_diagnostic,
    print_table,
)
from tests.benchmarks.system import start_system
from vcdstream.archive.blocks import read_blocks
from vcdstream.archive.lookback_index import LookbackIndex
from vcdstream.archive.search import ArchiveSearch
from vcdstream.archive.writer import ArchiveBlockBuilder
from vcdstream.descriptors.audio import AUDIO_ROW_DTYPE, ROW_SECONDS
from vcdstream.evaluation import EvaluationSegment, compute_measures, judge, read_truth
from vcdstream.library import Library
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.proxy import ProxyReader, ProxyWriter
from vcdstream.media.samples import LumaFrame
from vcdstream.methods.profiles import parse_profile
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore
from vcdstream.pipeline import Pipeline, run_pipeline
from vcdstream_daemon.archive.checkpoint import LookbackCheckpoint
from vcdstream_daemon.archive.files import ArchiveFile
from vcdstream_daemon.archive.lookback_pass import LookbackPass
from vcdstream_daemon.archive.writer import ARCHIVE_FILE_SECONDS
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.settings import load_settings

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
MAX_REFERENCE_COUNT = 200
VARIANTS = 1, 2, 3, 4


def get_archive_blocks(footage, seed, path):
    """Return the archive blocks of an exam file."""

    def write_blocks(output_path):
        builder = ArchiveBlockBuilder(path.stem, lambda _: None)
        with open_media(path) as media_input:
            steps = run_pipeline(
                read_packets(media_input),
                Pipeline("", InMemoryReferenceStore(), parse_profile("sound")),
                lambda _: None,
            )
            blocks = [block for step in steps for block in builder.add_step(step)] + builder.flush()
        output_path.write_bytes(b"".join(block.to_bytes() for block in blocks))

    return list(
        read_blocks(footage.get_or_build(f"tapes-{seed}/{path.stem}", write_blocks).read_bytes())
    )


def drop_alternate_frames(blocks):
    """Keep every other frame, as in a high-resolution feed with key frames 2 s apart."""
    keep = cycle([True, False])
    return [
        replace(block, jpeg_frames=[frame for frame in block.jpeg_frames if next(keep)])
        for block in blocks
    ]


def write_reference_store(output_path, exam_directory):
    library = Library()
    for path in list_files(exam_directory / "references"):
        library.add(path, profile="sound")
    output_path.write_bytes(pickle.dumps(library.reference_store))


def transform_image(image, variant):
    changed = 255 - image if variant == 4 else np.rot90(image, variant)
    return cv2.resize(changed, image.shape[::-1])


def scramble_audio(rows, variant):
    rows = rows.copy()
    rows["bits"] ^= np.uint32(0x9E3779B1 * variant % 2**32)
    return rows


def write_variant_store(output_path, reference_store):
    """Add variants of the store's references. Their ids end in a space and the variant number."""
    for variant, reference in islice(
        product(VARIANTS, reference_store.list_references()),
        MAX_REFERENCE_COUNT - len(reference_store.list_references()),
    ):
        writer = ProxyWriter()
        for time, image in zip(
            *ProxyReader(reference_store).read_frames(reference, 0, np.inf), strict=True
        ):
            writer.add_frame(LumaFrame(time, transform_image(image, variant)))
        [sound] = reference_store.get_blobs([reference.version], "sound")
        blobs = writer.finish_encoding(reference.seconds)
        blobs["sound"] = scramble_audio(np.frombuffer(sound, AUDIO_ROW_DTYPE), variant).tobytes()
        names = {"id": f"{reference.id} {variant}", "version": f"{reference.version}{variant}"}
        reference_store.put_reference(replace(reference, **names), blobs, None)
    output_path.write_bytes(pickle.dumps(reference_store))


def generate_airing_blocks(blocks_by_name, reference_id):
    """Yield the blocks of a full airing of a reference."""
    original, _, variant = reference_id.partition(" ")
    first, *rest = blocks_by_name[original]
    for block in (replace(first, span=Span(0.0, first.span.end)), *rest):
        images = (cv2.imdecode(np.frombuffer(j, np.uint8), 0) for _, j in block.jpeg_frames)
        jpegs = (
            cv2.imencode(
                ".jpg", transform_image(image, int(variant or 0)), [cv2.IMWRITE_JPEG_QUALITY, 75]
            )
            for image in images
        )
        frames = [(t, j.tobytes()) for (t, _), (_, j) in zip(block.jpeg_frames, jpegs, strict=True)]
        yield replace(
            block,
            jpeg_frames=frames,
            audio_rows=scramble_audio(block.audio_rows, int(variant or 0)),
        )


def measure_accuracy(reference_store, blocks_by_name, truth):
    """Yield a row per feed."""
    index = LookbackIndex(
        reference_store,
        [replace(reference, added_at=np.inf) for reference in reference_store.list_references()],
    )
    for name, blocks in blocks_by_name.items():
        size = sum(len(block.to_bytes()) for block in blocks)
        row = {"Feed": name, "MB an hour": size / blocks[-1].span.end * 3600 / 1e6}
        feed_truth = [segment for segment in truth if segment.source == name]
        for interval, sampled_blocks in (("1 s", blocks), ("2 s", drop_alternate_frames(blocks))):
            archive_search = ArchiveSearch(name, index)
            airings = [
                airing for block in sampled_blocks for airing in archive_search.search_block(block)
            ] + archive_search.flush()
            scores = compute_measures(
                judge(feed_truth, [EvaluationSegment.from_airing(airing) for airing in airings])
            )
            scores["found"] = round(scores["found"] * scores["copies"])
            row |= {f"{key}, {interval}": scores[key] for key in ("found", "false", "edge")}
        print_diagnostic(str(row))
        yield row


def shift_block(block, start, after):
    """Shift a block to `start`, and drop its frames up to the time `after`."""
    shift, end = start - block.span.start, start + block.span.seconds
    return replace(
        block,
        source="day",
        created_at=MIDNIGHT + start,
        span=Span(start, end),
        searched_spans=[Span(start, end)],
        clock_offsets=dict.fromkeys(range(int(start), int(end) + 1), MIDNIGHT),
        jpeg_frames=[
            (time + shift, jpeg) for time, jpeg in block.jpeg_frames if time + shift > after
        ],
        first_row=block.first_row + round(shift / ROW_SECONDS),
    )


def remove_copies(block, copies):
    """Replace a block's frames inside `copies` by its other frames. Return None if it has none."""
    filler_frames = [
        jpeg for t, jpeg in block.jpeg_frames if not any(start <= t <= end for start, end in copies)
    ]
    frames = [(time, jpeg) for (time, _), jpeg in zip(block.jpeg_frames, cycle(filler_frames))]
    return replace(block, jpeg_frames=frames) if filler_frames else None


def write_day(archive_directory, filler, blocks_by_name, ids, hours, airing_count):
    """Write the archive files. Return the ids of the inserted references, in order."""
    rng, noise_rng = random.Random(1), np.random.default_rng(1)
    now = 0.0
    last_frame_time = -1.0
    aired_ids = []
    archive_file = None
    filler_blocks = cycle(filler)
    while now < hours * 3600:
        if len(aired_ids) < (now / 3600 / hours) * airing_count - 0.5:
            aired_ids.append(rng.choice(ids))
            blocks = generate_airing_blocks(blocks_by_name, aired_ids[-1])
        else:
            block = next(filler_blocks)
            sound = np.zeros(round(block.span.seconds / ROW_SECONDS), block.audio_rows.dtype)
            sound["bits"], sound["mask"] = noise_rng.integers(2**32, size=(2, len(sound)))
            sound["weak"], sound["level"] = 0b101 << 4 | 0b101 << 20, 60
            blocks = [
                replace(block, audio_rows=sound, first_row=round(block.span.start / ROW_SECONDS))
            ]
        for block in blocks:
            if archive_file is None or now >= archive_file.start + ARCHIVE_FILE_SECONDS:
                archive_file = ArchiveFile("da", int(now), int(MIDNIGHT + now))
            shifted = shift_block(block, now, last_frame_time)
            with archive_file.get_path(archive_directory).open("ab") as file:
                file.write(shifted.to_bytes())
            now = shifted.span.end
            last_frame_time = max([last_frame_time, *(t for t, _ in shifted.jpeg_frames)])
    return aired_ids


def measure_day(reference_store, plain_blocks, blocks_by_name, truth, hours, airing_count):
    copies = [segment.span for segment in truth if segment.source == "plain" and segment.reference]
    filler = [
        block for plain_block in plain_blocks if (block := remove_copies(plain_block, copies))
    ]
    with tempfile.TemporaryDirectory() as data_directory:
        settings = load_settings(data_dir=Path(data_directory), disk_floor_gb=0)
        (archive_directory := DiskBudget.from_settings(settings).archive_directory).mkdir()
        ids = [reference.id for reference in reference_store.list_references()]
        aired_ids = write_day(archive_directory, filler, blocks_by_name, ids, hours, airing_count)
        for references in (
            [reference_store.get_reference(aired_ids[0])],
            reference_store.list_references(),
        ):
            with start_system() as system:
                for reference in references:
                    system.store.shelf.put_reference(
                        reference, reference_store._blobs[reference.version], None
                    )
                with measure_time() as elapsed:
                    checkpoint = LookbackCheckpoint(system.store, "benchmark")
                    for _ in LookbackPass(settings, system.store, checkpoint, references).run():
                        pass
                extents = [entry.airing.extent for entry in system.store.log.iter_entries()]
            ids = {reference.id for reference in references}
            yield {
                "References": len(references),
                "Hours": hours,
                "Airings": sum(reference_id in ids for reference_id in aired_ids),
                "Found, full": extents.count("full"),
                "Found, other": len(extents) - extents.count("full"),
                "Seconds": elapsed.wall,
                "CPU seconds": elapsed.cpu,
            }


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--feeds", nargs="*", choices=exam.FEEDS, default=exam.FEEDS)
    parser.add_argument("--hours", type=float, default=24, help="0 leaves the day out")
    parser.add_argument("--airings", type=float, default=15, help="of new references, in an hour")
    args = parser.parse_args()
    exam_directory = exam.get_cached_exam(args.footage, args.seed)
    footage, truth = args.footage, read_truth(exam_directory / "truth.jsonl")

    def load_cached_store(name, build):
        return pickle.loads(
            footage.get_or_build(f"tapes-{args.seed}/{name}-store.pickle", build).read_bytes()
        )

    def load_blocks(paths):
        return {path.stem: get_archive_blocks(footage, args.seed, path) for path in paths}

    reference_store = load_cached_store(
        "library", lambda output_path: write_reference_store(output_path, exam_directory)
    )
    feeds = load_blocks(
        path for path in list_files(exam_directory / "feeds") if path.stem in args.feeds
    )
    if feeds and not args.prepare:
        print_table(list(measure_accuracy(reference_store, feeds, truth)))
    if args.hours:
        reference_store = load_cached_store(
            "many", lambda output_path: write_variant_store(output_path, reference_store)
        )
        [plain_blocks] = load_blocks([exam_directory / "feeds/plain.mp4"]).values()
        blocks_by_name = load_blocks(list_files(exam_directory / "references"))
        if not args.prepare:
            print_table(
                list(
                    measure_day(
                        reference_store,
                        plain_blocks,
                        blocks_by_name,
                        truth,
                        args.hours,
                        args.airings * args.hours,
                    )
                )
            )


if __name__ == "__main__":
    main()
