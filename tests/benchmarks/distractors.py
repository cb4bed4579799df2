"""Synthesises hundreds of hours of distinct references from the descriptors of real footage.

The pool is every video in two variants (cropped and upside down, and negated) and every
recording reversed at two pitches, fingerprinted as `add` does. A distractor mixes runs of rows from
the pool, so it keeps their statistics and their clusters, and is a copy of nothing:

chunks      two runs, mixed as cos(a) x + sin(a) y about the mean, which preserves the variance
keypoints   each bit of a code from one of two real keypoints; the geometry of a third
sound       each quarter of the bands from a different run
proxy       real proxy segments, so that rejecting a wrong hypothesis has a realistic cost
"""

import hashlib
import pickle
from pathlib import Path
from random import Random

import numpy as np

import vcdstream
from tests.benchmarks import exam
from tests.benchmarks.common import list_files, run_ffmpeg
from vcdstream.library import Library
from vcdstream.methods.profiles import DEFAULT_PROFILE, get_method
from vcdstream.model.references import Reference
from vcdstream.util.errors import MediaError

DISTRACTOR_SECONDS = 150
"""With this duration, 425 hours are about 10,000 references."""
POOL_SECONDS = 20


def get_engine_key():
    """Return a cache key that changes with the descriptor layout and the fitted models."""
    digest = hashlib.sha256(
        repr([method.reference_dtype for method in DEFAULT_PROFILE.methods]).encode()
    )
    for path in list_files(Path(vcdstream.__file__).parent / "methods" / "fitted"):
        if path.stem in DEFAULT_PROFILE.method_names:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def write_variants(footage, directory):
    directory.mkdir()
    rng = Random(0)
    for clip in exam.probe_works(footage.video):
        video_filters = [
            f"crop=iw*{rng.uniform(0.6, 0.9):.2f}:ih*{rng.uniform(0.6, 0.9):.2f},vflip",
            "negate",
        ]
        outputs = [
            ["-an", "-t", POOL_SECONDS, "-vf", f"{video_filter},scale=480:270,setsar=1,fps=25",
             "-pix_fmt", "yuv420p", "-preset", "ultrafast", "-threads", 1,
             directory / f"{clip.work}-{index}.mp4"]
            for index, video_filter in enumerate(video_filters)
        ]  # fmt: skip
        run_ffmpeg("-threads", 1, "-i", clip.path, *outputs[0], *outputs[1])
    for clip in exam.probe_works(footage.video) + exam.probe_works(footage.audio, "audio"):
        for index, pitch in enumerate(
            [rng.uniform(0.7, 0.9), rng.uniform(1.1, 1.4)] * clip.is_audible
        ):
            audio_filter = f"aresample=16000,areverse,asetrate={int(16000 * pitch)},aresample=16000"
            run_ffmpeg("-t", 120, "-i", clip.path, "-vn", "-ac", 1, "-af", audio_filter,
                       directory / f"{clip.work}-sound-{index}.flac")  # fmt: skip


class DistractorPool:
    def __init__(self, footage):
        library = Library()
        for path in list_files(
            footage.get_or_build(
                "disguises", lambda output_path: write_variants(footage, output_path)
            )
        ):
            try:
                library.add(path)
            except MediaError:
                continue
        self.rows, self.rates = {}, {}
        for method in DEFAULT_PROFILE.methods:
            references = [
                reference
                for reference in library.list_references()
                if method.medium in reference.media
            ]
            blobs = library.reference_store.get_blobs(
                [reference.version for reference in references], method.name
            )
            self.rows[method.name] = np.frombuffer(
                b"".join(filter(None, blobs)), method.reference_dtype
            )
            self.rates[method.name] = len(self.rows[method.name]) / sum(
                reference.seconds for reference in references
            )
        long_versions = [
            reference.version for reference in library.list_references() if reference.seconds >= 10
        ]
        self.proxies = list(
            filter(None, library.reference_store.get_blobs(long_versions, "proxy/0"))
        )
        self.mean = self.rows["chunks"]["vector"].mean(axis=0, dtype=np.float32)

    def sample_rows(self, name, rng):
        """Return consecutive rows for one distractor's duration, from a random offset."""
        rows, count = self.rows[name], round(self.rates[name] * DISTRACTOR_SECONDS)
        return rows.take(rng.integers(len(rows)) + np.arange(count), mode="wrap")

    def generate_chunks(self, rng):
        rows, other = self.sample_rows("chunks", rng), self.sample_rows("chunks", rng)
        angle = np.float32(rng.uniform(np.pi / 6, np.pi / 3))
        mixed = np.cos(angle) * (rows["vector"] - self.mean)
        mixed += np.sin(angle) * (other["vector"] - self.mean)
        rows["vector"] = vectors = (self.mean + mixed).round().clip(0, 255).astype(np.uint8)
        rows["pivot_distances"] = [
            get_method("chunks").compute_pivot_distances(vector) for vector in vectors
        ]
        bounds = np.linspace(0, DISTRACTOR_SECONDS, len(rows) + 1)
        rows["start"], rows["end"] = bounds[:-1], bounds[1:]
        return rows

    def generate_keypoints(self, rng):
        rows, first, second = (self.sample_rows("keypoints", rng) for _ in range(3))
        mask = rng.integers(0, 2**64, rows["code"].shape, np.uint64)
        rows["code"] = first["code"] & mask | second["code"] & ~mask
        frame_indices = np.cumsum(np.diff(rows["time"], prepend=rows["time"][0]) != 0)
        rows["time"] = frame_indices * DISTRACTOR_SECONDS / (frame_indices[-1] + 1)
        rows["aspect"] = 16 / 9
        return rows

    def generate_sound(self, rng):
        rows = self.sample_rows("sound", rng)
        for shift in (8, 16, 24):
            other, quarter = self.sample_rows("sound", rng), np.uint32(255 << shift)
            for column in ("bits", "mask"):
                rows[column] = rows[column] & ~quarter | other[column] & quarter
        return rows

    def generate_peaks(self, rng):
        rows = self.sample_rows("peaks", rng)
        rows["pitch"] = self.sample_rows("peaks", rng)["pitch"]
        rows["time"] = np.sort(rng.uniform(0, DISTRACTOR_SECONDS, len(rows)))
        return rows

    def generate_distractor(self, index):
        """Return a reference and its blobs."""
        rng = np.random.default_rng(index)
        blobs = {
            name: getattr(self, f"generate_{name}")(rng).tobytes()
            for name in DEFAULT_PROFILE.method_names
        }
        for segment_index, choice in enumerate(
            rng.integers(len(self.proxies), size=DISTRACTOR_SECONDS // 10)
        ):
            blobs[f"proxy/{segment_index}"] = self.proxies[choice]
        digest = hashlib.sha256(blobs["chunks"]).hexdigest()
        reference = Reference(
            id=f"distractor-{index:05}",
            version=digest[:16],
            path="",
            sha256=digest,
            seconds=float(DISTRACTOR_SECONDS),
            media=("video", "audio"),
            methods=DEFAULT_PROFILE.method_names,
            size=sum(map(len, blobs.values())),
        )
        return reference, blobs


def get_cached_pool(footage):
    name = f"distractor-pool-{get_engine_key()}.pickle"
    path = footage.get_or_build(
        name, lambda output_path: output_path.write_bytes(pickle.dumps(DistractorPool(footage)))
    )
    return pickle.loads(path.read_bytes())
