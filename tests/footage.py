"""Media files for tests: synthetic clips, cached between runs, and optional real footage.

All tests share the files. Copy a file before modifying, moving or deleting it.
"""

import hashlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from vcdstream.media import synthetic
from vcdstream.media.synthetic import (
    SyntheticClip,
    concatenate_clips,
    generate_black_clip,
    generate_clip,
)

__all__ = [
    "SyntheticClip",
    "concatenate_clips",
    "encode_cached",
    "generate_black_clip",
    "generate_clip",
    "make_clip_file",
    "make_feed_file",
    "require_real_footage",
]

CACHE_DIRECTORY = Path(tempfile.gettempdir()) / f"vcdstream-footage-{os.getuid()}"


def encode_cached(clip, suffix=".mp4", **options):
    """Return the path of `clip`, encoded with the `options` of `synthetic.write_clip`.

    The cache key is a hash of the clip's frames and audio, sampled 12 times per second. It can miss
    a change to a single frame: write such a clip with `synthetic.write_clip`.
    """
    digest = hashlib.sha256(Path(synthetic.__file__).read_bytes())
    digest.update(repr((clip.seconds, sorted(options.items()))).encode())
    times = np.arange(0, clip.seconds, 1 / 12)
    digest.update(clip.render_audio(times).tobytes())
    if suffix not in synthetic.AUDIO_CODEC_BY_SUFFIX:
        for time in times:
            digest.update(clip.render_frame(time)[::3, ::3].tobytes())
    path = CACHE_DIRECTORY / f"{digest.hexdigest()[:16]}{suffix}"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
            synthetic.write_clip(clip, Path(temporary_directory, path.name), **options).replace(
                path
            )
    return path


def make_clip_file(seed, seconds=6.0, suffix=".mp4", size=synthetic.DEFAULT_FRAME_SIZE, **options):
    """Return the path of the clip for `seed`. Its stem is a hash, so pass an id to `add`."""
    return encode_cached(generate_clip(seed, seconds, size), suffix, **options)


def make_feed_file(*parts, suffix=".mp4", **options):
    """Return the path of the concatenated `parts`. A number means seconds of unrelated filler."""
    clips = [
        part if isinstance(part, SyntheticClip) else generate_clip(1_000_000 + index, part)
        for index, part in enumerate(parts)
    ]
    return encode_cached(concatenate_clips(*clips), suffix, **options)


def require_real_footage(kind="video"):
    """Return the subdirectory `kind` (video, audio, formats) of VCDSTREAM_FOOTAGE, or skip."""
    root = os.environ.get("VCDSTREAM_FOOTAGE")
    if not root or not Path(root, kind).is_dir():
        pytest.skip(
            f"VCDSTREAM_FOOTAGE is unset or has no subdirectory {kind}/", allow_module_level=True
        )
    return Path(root, kind)
