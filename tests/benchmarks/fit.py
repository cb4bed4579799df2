"""Fit the weights, pivots and projections that ship in `vcdstream/methods/fitted`.

    python -m tests.benchmarks.fit VIDEOS METHOD...

Stored references depend on them: fitting a released method again changes the store's format.
"""

import argparse
from pathlib import Path

import numpy as np

from vcdstream.descriptors import visual_words
from vcdstream.descriptors.chunks import Chunker
from vcdstream.descriptors.keypoints import find_keypoints
from vcdstream.descriptors.views import remove_borders
from vcdstream.index import binary_codes, pivot_selection
from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.frame_cache import DecodedFrameCache
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.methods import activity, chunks, frames, pivot_method, profiles
from vcdstream.methods.fitted import FITTED_DIRECTORY

PAIR_COUNT = 400_000
"""Random pairs drawn to estimate the distribution of distances between unrelated rows."""


def decode_samples(path, seconds=30):
    """Decode the sampled frames and audio of the first `seconds`, so no video dominates."""
    frame_cache = DecodedFrameCache(PacketRingBuffer())
    audio_decoder = AudioDecoder()
    samples = {"video": [], "audio": []}
    with open_media(path) as media_input:
        for packet in read_packets(media_input):
            if packet.time > seconds:
                break
            if packet.medium == "video":
                frame_cache.add_packet(packet)
            else:
                samples["audio"] += audio_decoder.decode_packet(packet)
        return samples | {"video": frame_cache.sample_frames(final=True)}


def extract_descriptors(extractor, samples):
    return np.concatenate([*map(extractor.add_sample, samples), extractor.flush()])


def sample_unrelated_pairs(groups, rng):
    """Return random pairs of rows from different groups, as indices into their concatenation."""
    group_indices = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    pairs = rng.integers(len(group_indices), size=(PAIR_COUNT, 2))
    return pairs[group_indices[pairs[:, 0]] != group_indices[pairs[:, 1]]]


def fit_index(method, vectors, pairs, rng):
    distances = pivot_selection.compute_pair_distances(vectors, pairs)
    return {
        "pivots": pivot_selection.select_pivots(vectors, pivot_method.PIVOT_COUNT, rng),
        "step": int(distances.max() * 1.1 / 255) + 1,
        "reach": int(np.quantile(distances, method.range_quantile)),
    }


def split_into_chunks(method, video):
    viewer = method.create_reference_view_extractor()
    chunker = Chunker(method.max_reference_chunk_seconds)
    video_chunks = []
    for frame in video:
        views = viewer(frame)
        video_chunks += chunker.add_view(views["plain"]) if views else chunker.flush()
    return video_chunks + chunker.flush()


def fit_chunks(method, videos, rng):
    chunks_by_video = [split_into_chunks(method, video) for video in videos]
    parts = [
        np.array(
            [
                descriptor.describe_chunk(chunk)
                for video_chunks in chunks_by_video
                for chunk in video_chunks
            ]
        )
        for descriptor in method.descriptors
    ]
    pairs, weights = sample_unrelated_pairs(chunks_by_video, rng), np.array([255.0])
    if len(parts) > 1:
        distances = [pivot_selection.compute_pair_distances(part, pairs) for part in parts]
        weights = pivot_selection.fit_weights(distances, pivot_method.PivotMethod.range_quantile)
        weights *= 255 / weights.max()
    vectors = np.hstack([part * weight for part, weight in zip(parts, weights, strict=True)])
    shifts = range(method.temporal_radius, -method.temporal_radius - 1, -1)
    vectors = np.hstack([np.roll(vectors, shift, axis=0) for shift in shifts]).round()
    vectors = vectors.clip(0, 255).astype(np.uint8)
    return {"weights": weights} | fit_index(method, vectors, pairs, rng)


def fit_activity(method, videos, rng):
    groups = [
        extract_descriptors(method.create_query_extractor(), samples)["vector"]
        for samples in videos
    ]
    return fit_index(method, np.concatenate(groups), sample_unrelated_pairs(groups, rng), rng)


def fit_words(videos):
    views = [remove_borders(frame, (320, 180)) for video in videos for frame in video[::12]]
    sample = np.concatenate([frames.compute_local_features(view) for view in views])
    return {
        "words": visual_words.fit_codebook(sample, frames.VISUAL_WORD_COUNT)
        .round()
        .astype(np.uint8)
    }


def fit_keypoints(videos, rng):
    """Fit the projection. Principal components select the cell; other bits mix the first 48."""
    sample = np.concatenate(
        [
            find_keypoints(frame.luma, 150, 0.5, 0.08).descriptors
            for video in videos
            for frame in video[::12]
        ]
    )
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    variances, axes = variances[::-1], axes[:, ::-1]
    scaled_axes = axes[:, :48] / variances[:48] ** 0.25
    mixes = np.hstack([np.linalg.qr(rng.normal(size=(48, 48)))[0] for _ in range(3)])
    projection = np.hstack([axes[:, : binary_codes.MAX_CELL_BITS], scaled_axes @ mixes])[:, :128]
    return {"mean": sample.mean(axis=0), "projection": projection.astype(np.float32)}


def fit_method(name, media):
    videos, rng = [samples["video"] for samples in media], np.random.default_rng(0)
    if name == "words":
        return fit_words(videos)
    method = profiles.get_method(name)
    if isinstance(method, chunks.ChunkMethod):
        return fit_chunks(method, videos, rng)
    if isinstance(method, activity.ActivityMethod):
        return fit_activity(method, [samples[method.medium] for samples in media], rng)
    return fit_keypoints(videos, rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("methods", nargs="+", help="`words` is the code book of `siftogram`")
    args = parser.parse_args()
    media = [
        decode_samples(path) for path in sorted(args.videos.iterdir()) if path.suffix != ".tsv"
    ]
    for name in args.methods:
        arrays = fit_method(name, media)
        np.savez_compressed(FITTED_DIRECTORY / f"{name}.npz", **arrays)
        print(name, {key: value for key, value in arrays.items() if np.size(value) < 8})


if __name__ == "__main__":
    main()
