"""Computes and compares the signature of a rejected airing: a summary of what the source showed.

A signature is a sequence of samples, timed on the reference's timeline. It recognises the same
material again. Whether that material is the reference is for `Airing.differences` to say. The
coarse `differs_from_reference` covers what that cannot: missing detail, and an added graphic.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import msgpack
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vcdstream.media.container import open_media
from vcdstream.media.proxy import ProxyReader
from vcdstream.media.samples import AUDIO_SAMPLE_RATE
from vcdstream.model.records import Airing
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array
from vcdstream_daemon.evidence.clips import ClipMetadata
from vcdstream_daemon.evidence.snapshots import UNIT_SQUARE
from vcdstream_daemon.evidence.transcoder import WHOLE_CLIP, ClipDecoder, TranscodeProfile

TIME_TOLERANCE_SECONDS = 0.25
"""How much the times of two detections of one copy may differ."""
AUDIO_SAMPLE_SECONDS = 0.5
"""The duration of the audio in one signature sample."""

_DECODING_PROFILE = TranscodeProfile(
    max_height=90, fps=30, crf=0, audio_bit_rate=0, sample_rate=AUDIO_SAMPLE_RATE
)
_MAX_SAMPLES = 60
_MIN_SAMPLE_INTERVAL_SECONDS = 0.5

_THUMBNAIL_SIZE = (32, 18)
_THUMBNAIL_CENTRE = np.s_[3:-5, 4:-4]
"""Excludes logos, tickers and subtitles."""
_FRAMES_PER_SAMPLE = 3
_FRAME_TIME_TOLERANCE_SECONDS = 0.05
_MIN_LUMA_STD = 12.0
"""Grey levels. A frame's contrast is not raised further, which would amplify noise."""
# These differences are in standard deviations of a thumbnail, in the 2x2 block that differs most.
_MAX_MATCH_DIFFERENCE, _MIN_MISMATCH_DIFFERENCE = 0.35, 0.7
_MIN_LOCAL_DIFFERENCE_RATIO = 4
"""A difference is local if its block differs this many times more than the median block."""
_REFERENCE_SEARCH_RADIUS_SECONDS = 1

_MIN_AUDIO_STD = 1e-3
_MIN_AUDIO_CORRELATION = 0.85
_FFT_WINDOW_SAMPLES, _FFT_HOP_SAMPLES, _BAND_COUNT = 512, 128, 16
_MIN_FREQUENCY_HZ, _MAX_FREQUENCY_HZ = 250, 3500
_MIN_RELATIVE_POWER = 1e-4
"""Limits the dynamic range of a spectrogram to 40 dB."""
_LEVEL_OFFSET_DB = 70


@dataclass(frozen=True)
class SignatureSample:
    time: float
    patterns: Array
    """The thumbnails of up to three consecutive frames, or one spectrogram, as uint8."""
    is_distinctive: bool = False
    """Whether the reference differs from this sample, so that a true airing would too."""

    def matches_any_frame(self, lumas: Iterable[Array]) -> bool:
        return any(
            _compute_block_differences(self.patterns, _make_thumbnail(luma)).max()
            < _MAX_MATCH_DIFFERENCE
            for luma in lumas
        )

    def matches_intermediate_frame(self, luma: Array, next_sample: "SignatureSample") -> bool:
        """Return whether each pixel of `luma` is in the local range of the two samples."""
        thumbnails = _normalize_contrast(np.concatenate([self.patterns, next_sample.patterns]))
        kernel = np.ones((3, 3))
        lower = cv2.erode(thumbnails.min(axis=0), kernel)
        upper = cv2.dilate(thumbnails.max(axis=0), kernel)
        query = _normalize_contrast(_make_thumbnail(luma))
        excess = _average_blocks(np.abs(query - query.clip(lower, upper)))
        return bool(excess.max() < _MAX_MATCH_DIFFERENCE)

    def matches_audio(self, audio: Array) -> bool:
        """Return whether the spectrogram correlates with that of `audio` at any offset."""
        template = self.patterns[0].astype(np.float32)
        spectrogram = _compute_spectrogram(audio).astype(np.float32)
        windows = sliding_window_view(spectrogram, template.shape)[:, 0]
        windows = windows - windows.mean(axis=1, keepdims=True)
        template -= template.mean(axis=0)
        norms = np.sqrt((windows**2).sum(axis=(1, 2)) * (template**2).sum())
        return bool(((windows * template).sum(axis=(1, 2)) > _MIN_AUDIO_CORRELATION * norms).any())


def encode_signature(samples: Sequence[SignatureSample]) -> bytes:
    """Return the stored format: a MessagePack array of positional rows.

    The fourth column marks a sample from before the airing, which stored signatures may have.
    """
    rows = [
        (s.time, s.patterns.shape, s.patterns.tobytes(), False, s.is_distinctive) for s in samples
    ]
    return bytes(msgpack.packb(rows))


def decode_signature(signature: bytes) -> list[SignatureSample]:
    return [
        SignatureSample(time, np.frombuffer(patterns, np.uint8).reshape(shape), is_distinctive)
        for time, shape, patterns, is_lead_in, is_distinctive in msgpack.unpackb(signature)
        if not is_lead_in
    ]


def can_identify_repeats(rejected: Airing, samples: Sequence[SignatureSample]) -> bool:
    """Return whether a repeat of `rejected` can be told from a real airing."""
    if rejected.extent == "fragment" or rejected.differences:
        return bool(samples)
    return any(sample.is_distinctive for sample in samples)


def compute_signature(
    media_path: Path, metadata: ClipMetadata, airing: Airing, reference_store: ReferenceStore
) -> list[SignatureSample]:
    """Sample an airing's clip: its video if the airing matched by video, or else its audio."""
    with open_media(media_path) as media_input:
        decoder = ClipDecoder(media_input, WHOLE_CLIP, _DECODING_PROFILE)
        frames = [
            (time, frame.to_ndarray(format="gray")) for time, frame in decoder.decode_frames()
        ]
        audio = decoder.get_mono_audio()
    has_video = "video" in airing.media
    clip_end = frames[-1][0] if has_video and frames else len(audio) / AUDIO_SAMPLE_RATE
    start, end = metadata.start, min(metadata.end, clip_end)
    interval = max(_MIN_SAMPLE_INTERVAL_SECONDS, (end - start) / _MAX_SAMPLES)
    airing_times = np.arange(
        start + TIME_TOLERANCE_SECONDS,
        end - TIME_TOLERANCE_SECONDS - AUDIO_SAMPLE_SECONDS,
        interval,
    ).tolist()
    reference = reference_store.get_by_version(airing.reference_version)
    proxy_reader = ProxyReader(reference_store)
    samples = []
    for time in airing_times:
        if has_video:
            frame_time, lumas = _select_sample_frames(frames, time, min(time + interval, end))
            if not lumas:
                continue
            reference_time = metadata.alignment.to_reference(frame_time)
            is_distinctive = differs_from_reference(
                lumas[0], reference_time, airing, reference, proxy_reader
            )
            thumbnails = np.stack([*map(_make_thumbnail, lumas)])
            samples.append(SignatureSample(reference_time, thumbnails, is_distinctive))
        elif time >= 0:
            sample_count = round(AUDIO_SAMPLE_SECONDS * AUDIO_SAMPLE_RATE)
            excerpt = audio[round(time * AUDIO_SAMPLE_RATE) :][:sample_count]
            if len(excerpt) > _FFT_WINDOW_SAMPLES and excerpt.std() > _MIN_AUDIO_STD:
                reference_time = metadata.alignment.to_reference(time)
                samples.append(SignatureSample(reference_time, _compute_spectrogram(excerpt)[None]))
    # An isolated distinctive sample may be a decoding error, so it needs a distinctive neighbour.
    flags = [False, *(sample.is_distinctive for sample in samples), False]
    return [
        replace(sample, is_distinctive=sample.is_distinctive and (flags[index] or flags[index + 2]))
        for index, sample in enumerate(samples)
    ]


def _select_sample_frames(
    frames: list[tuple[float, Array]], start: float, end: float
) -> tuple[float, list[Array]]:
    """Return the time of the first frame in the interval, and the lumas of a sample at that time.

    The frame may be well after `start`: compacted and look-back clips have few frames.
    """
    candidates = [
        (time, luma) for time, luma in frames if start <= time + _FRAME_TIME_TOLERANCE_SECONDS < end
    ][:_FRAMES_PER_SAMPLE]
    first_time = candidates[0][0] if candidates else start
    lumas = [luma for time, luma in candidates if time < first_time + TIME_TOLERANCE_SECONDS]
    return first_time, lumas


def _make_thumbnail(luma: Array) -> Array:
    return cv2.resize(luma, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)


def _compute_block_differences(thumbnails: Array, query: Array) -> Array:
    """Return the contrast-normalised differences of `query` from the nearest of `thumbnails`."""
    differences = np.abs(_normalize_contrast(thumbnails) - _normalize_contrast(query))
    return np.asarray(min(_average_blocks(differences), key=np.max))


def _normalize_contrast(images: Array) -> Array:
    std = np.maximum(images.std(axis=(-2, -1), keepdims=True), _MIN_LUMA_STD)
    return np.asarray((images - images.mean(axis=(-2, -1), keepdims=True)) / std)


def _average_blocks(images: Array) -> Array:
    """Return the mean of each 2x2 block."""
    *batch_shape, rows, columns = images.shape
    blocks = images.reshape(*batch_shape, rows // 2, 2, columns // 2, 2)
    return np.asarray(blocks.mean(axis=(-3, -1)))


def differs_from_reference(
    luma: Array,
    reference_time: float,
    airing: Airing,
    reference: Reference | None,
    proxy_reader: ProxyReader,
) -> bool:
    """Return whether the centre of the copy, which excludes logos, differs from the reference.

    An airing's region and times are inexact, and misalignment causes small differences everywhere.
    So the difference must be either local, or large over most of the frame. The latter is a
    squeeze-back if the detailed comparison found no difference.
    """
    if reference is None:
        return False
    radius = _REFERENCE_SEARCH_RADIUS_SECONDS
    _, proxies = proxy_reader.read_frames(
        reference, reference_time - radius, reference_time + radius
    )
    height, width = proxies.shape[1:]
    region = np.array(airing.transform.region or UNIT_SQUARE) * luma.shape[::-1]
    homography = cv2.getPerspectiveTransform(
        region.astype(np.float32), (UNIT_SQUARE * (width, height)).astype(np.float32)
    )
    warped = cv2.warpPerspective(luma, homography, (width, height), borderMode=cv2.BORDER_REPLICATE)
    reference_centres = np.stack([_make_thumbnail(proxy)[_THUMBNAIL_CENTRE] for proxy in proxies])
    differences = min(
        (
            _compute_block_differences(reference_centres, _make_thumbnail(view)[_THUMBNAIL_CENTRE])
            for view in (warped, luma)
        ),
        key=np.max,
    )
    median, maximum = np.median(differences), differences.max()
    is_local = maximum > _MIN_LOCAL_DIFFERENCE_RATIO * median
    is_global = median > _MIN_MISMATCH_DIFFERENCE and airing.differences != ()
    return bool(maximum > _MIN_MISMATCH_DIFFERENCE and (is_local or is_global))


def _compute_spectrogram(audio: Array) -> Array:
    """Return the levels of logarithmically spaced bands, as uint8 in units of 0.5 dB."""
    size = _FFT_WINDOW_SAMPLES
    windows = sliding_window_view(audio, size)[::_FFT_HOP_SAMPLES] * np.hanning(size)
    edges_hz = np.geomspace(_MIN_FREQUENCY_HZ, _MAX_FREQUENCY_HZ, _BAND_COUNT + 1)
    edge_bins = (edges_hz * size / AUDIO_SAMPLE_RATE).astype(int)
    power = np.add.reduceat(np.abs(np.fft.rfft(windows)) ** 2, edge_bins, axis=1)[:, :-1]
    decibels = 10 * np.log10(power + power.max() * _MIN_RELATIVE_POWER + 1e-9)
    return np.asarray(np.clip(2 * (decibels + _LEVEL_OFFSET_DB), 0, 255), np.uint8)
