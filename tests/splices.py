"""Splices programmes and adverts of different formats into TS, HLS and DASH on a mock server."""

import hashlib
import random
import re
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.footage import CACHE_DIRECTORY, make_clip_file
from tests.stream_servers import run_ffmpeg
from vcdstream.library import Library
from vcdstream.media.streams.packet_source import open_packet_source
from vcdstream.model.records import Span
from vcdstream.model.spans import find_uncovered
from vcdstream.pipeline import Pipeline, run_pipeline

DELIVERIES = ("ts", "hls", "hls-separate-ts", "hls-separate-fmp4", "dash")
ADVERT_SECONDS = (4.0, 5.0, 3.6, 4.4, 6.0, 3.2)
"""By advert index. Their references have both media, only audio, and only video, in turn."""
PROGRAMME_SECONDS = (1.6, 2.0, 3.4)
_REFERENCE_MEDIA = (("video", "audio"), ("audio",), ("video",))
_FIRST_PROGRAMME_SEED, _FIRST_ADVERT_SEED = 600, 610
_FRAME_SIZE = 192, 108
_START_TOLERANCE_SECONDS = 0.4
_SPLICE_DRIFT_SECONDS = 0.1
"""How much one splice may lengthen the timeline, because audio frames overhang their part."""
_MIN_GAP_SECONDS = 0.5
_VIDEO_OPTIONS = {
    "libx264": ("-preset", "superfast", "-sc_threshold", 0),
    "libx265": ("-preset", "ultrafast", "-x265-params", "log-level=none:pools=none:open-gop=0"),
    "mpeg2video": ("-q:v", 4),
}


class Encoding(NamedTuple):
    video_codec: str = "libx264"
    size: str = "192x108"
    frame_rate: int = 25
    audio_codec: str = "aac"
    sample_rate: int = 48000
    channel_count: int = 1
    is_audio_first: bool = False
    first_pid: int = 256
    first_timestamp: float = 0.0
    audio_segment_seconds: float = 1.0
    """The video's segments last one second."""


class EncodedSegment(NamedTuple):
    data: bytes
    seconds: float


class Rendition(NamedTuple):
    init_data: bytes
    segments: list[EncodedSegment]


class Part(NamedTuple):
    """A programme or an advert, with the renditions "muxed", or "video" and "audio"."""

    seconds: float
    renditions: dict[str, Rendition]
    first_timestamp: float = 0.0
    advert_index: int | None = None


def draw_encoding(rng, delivery):
    is_transport_stream = delivery in ("ts", "hls", "hls-separate-ts")
    audio_codec = rng.choice(["aac", "aac", "ac3", *["mp2", "libmp3lame"] * is_transport_stream])
    return Encoding(
        rng.choice(["libx264", "libx264", "libx265", *["mpeg2video"] * is_transport_stream]),
        rng.choice(["192x108", "256x144", "160x120", "320x180"]),
        rng.choice([24, 25, 30, 50]),
        audio_codec,
        rng.choice([32000, 44100, 48000]),
        rng.choice([1, 2]),
        rng.random() < 0.5,
        rng.choice([256, 256, 481, 700]),
        # An unsignalled forward jump in a transport stream is lost signal, not a splice.
        0.0 if delivery == "ts" else rng.choice([0.0, 0.0, 10.0, 7200.0]),
        rng.choice([1.0, 1.0, 0.7, 2.0]),
    )


@cache
def encode_part(seed, seconds, delivery, encoding=Encoding()):  # noqa: B008
    """Return the clip of `seed` in `encoding`. The files are cached between runs."""
    master_path = _get_master_path(seed, seconds)
    is_muxed, is_fmp4 = delivery in ("ts", "hls"), delivery in ("hls-separate-fmp4", "dash")
    video = ["-map", "0:v", "-c:v", encoding.video_codec, *_VIDEO_OPTIONS[encoding.video_codec]]
    video += ["-s", encoding.size, "-aspect", "16:9", "-r", encoding.frame_rate]
    video += ["-g", encoding.frame_rate, "-threads", 1]
    audio = ["-map", "0:a", "-c:a", encoding.audio_codec, "-ar", encoding.sample_rate]
    audio += ["-ac", encoding.channel_count, "-aac_coder", "fast"][
        : 4 if encoding.audio_codec == "aac" else 2
    ]
    muxed = audio + video if encoding.is_audio_first else video + audio
    arguments = []
    for name, options in (
        {"muxed": muxed} if is_muxed else {"video": video, "audio": audio}
    ).items():
        arguments += [*options, "-t", seconds, "-output_ts_offset", encoding.first_timestamp]
        arguments += ["-hls_time", encoding.audio_segment_seconds if name == "audio" else 1]
        if is_fmp4:
            arguments += ["-hls_segment_type", "fmp4", "-hls_fmp4_init_filename", f"{name}.mp4"]
        else:
            arguments += ["-hls_segment_options", f"mpegts_start_pid={encoding.first_pid}"]
        arguments += ["-hls_list_size", 0, Path(f"{name}.m3u8")]
    key = hashlib.sha256(repr((master_path.name, arguments)).encode()).hexdigest()[:16]
    directory = CACHE_DIRECTORY / f"part-{key}"
    if not directory.exists():
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as parent:
            (staging := Path(parent, "part")).mkdir()
            run_ffmpeg(
                "-i", master_path, *(staging / a if isinstance(a, Path) else a for a in arguments)
            )
            with suppress(OSError):  # Another process has built it.
                staging.rename(directory)
    renditions = {path.stem: _read_rendition(path) for path in directory.glob("*.m3u8")}
    return Part(seconds, renditions, encoding.first_timestamp)


@cache
def _get_master_path(seed, seconds):
    return make_clip_file(seed, seconds, ".mkv", _FRAME_SIZE, audio="pcm_s16le")


def _read_rendition(playlist_path):
    init_path = playlist_path.with_suffix(".mp4")
    return Rendition(
        init_path.read_bytes() if init_path.exists() else b"",
        [
            EncodedSegment(playlist_path.with_name(name).read_bytes(), float(seconds))
            for seconds, name in re.findall(r"#EXTINF:([\d.]+),\n(.+)", playlist_path.read_text())
        ],
    )


def build_hls_lines(server, parts, name, gaps=()):
    """Serve the rendition `name`, and return one text for each segment of its playlist.

    `gaps` holds the part index and the segment index of those that are marked as gaps.
    """
    lines = []
    for part_index, part in enumerate(parts):
        init_data, segments = part.renditions[name]
        tags = "#EXT-X-DISCONTINUITY\n" * bool(part_index)
        if init_data:
            server.responses[f"/{name}/{part_index}-init"] = init_data
            tags += f'#EXT-X-MAP:URI="{name}/{part_index}-init"\n'
        for index, segment in enumerate(segments):
            server.responses[f"/{name}/{part_index}-{index}"] = segment.data
            tags += "#EXT-X-GAP\n" * ((part_index, index) in gaps)
            lines.append(f"{tags}#EXTINF:{segment.seconds},\n{name}/{part_index}-{index}")
            tags = ""
    return lines


def serve_hls(server, parts, gaps_by_rendition=None):
    for name in parts[0].renditions:
        lines = build_hls_lines(server, parts, name, (gaps_by_rendition or {}).get(name, ()))
        playlist = ["#EXTM3U", "#EXT-X-TARGETDURATION:2", *lines, "#EXT-X-ENDLIST"]
        server.responses[f"/{name}.m3u8"] = "\n".join(playlist).encode()
    server.responses["/main.m3u8"] = b"""#EXTM3U
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="Main",URI="audio.m3u8"
#EXT-X-STREAM-INF:BANDWIDTH=9000,AUDIO="a"
video.m3u8"""
    return server.url + ("/muxed.m3u8" if "muxed" in parts[0].renditions else "/main.m3u8")


def build_dash_periods(server, parts, gaps_by_rendition=None, hole_seconds=0.0):
    """Serve the segments of `parts`, and return the text of a period for each."""
    periods, start = [], 0.0
    for part_index, part in enumerate(parts):
        text = f'<Period start="PT{start:.3f}S" duration="PT{part.seconds}S">'
        offset = round(part.first_timestamp * 1000)
        for name, (init_data, segments) in part.renditions.items():
            server.responses[f"/{name}/{part_index}-init"] = init_data
            entries, ticks = "", 0
            for index, segment in enumerate(segments):
                server.responses[f"/{name}/{part_index}-{offset + ticks}"] = segment.data
                if (part_index, index) not in (gaps_by_rendition or {}).get(name, ()):
                    entries += f'<S t="{offset + ticks}" d="{round(segment.seconds * 1000)}"/>'
                ticks += round(segment.seconds * 1000)
            text += f"""<AdaptationSet mimeType="{name}/mp4"><Representation id="1" bandwidth="1">
              <SegmentTemplate timescale="1000" presentationTimeOffset="{offset}"
                initialization="{name}/{part_index}-init" media="{name}/{part_index}-$Time$">
              <SegmentTimeline>{entries}</SegmentTimeline></SegmentTemplate>
            </Representation></AdaptationSet>"""
        periods.append(f"{text}</Period>")
        start += part.seconds + hole_seconds
    return periods


def serve_dash(server, periods, attributes='type="static"', path="/main.mpd"):
    text = f'<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" {attributes}>{"".join(periods)}</MPD>'
    server.responses[path] = text.encode()
    return server.url + path


def serve_parts(server, parts, delivery, gaps_by_rendition=None):
    if delivery == "dash":
        return serve_dash(server, build_dash_periods(server, parts, gaps_by_rendition))
    if delivery != "ts":
        return serve_hls(server, parts, gaps_by_rendition)
    data = b"".join(segment.data for part in parts for segment in part.renditions["muxed"].segments)
    server.responses["/live"] = lambda send: send(data)
    return f"{server.url}/live"


def build_library(advert_count):
    library = Library()
    for index, seconds in enumerate(ADVERT_SECONDS[:advert_count]):
        media, seed = _get_reference_media(index), _FIRST_ADVERT_SEED + index
        options = {} if "audio" in media else {"audio": None}
        suffix = ".mp4" if "video" in media else ".wav"
        library.add(make_clip_file(seed, seconds, suffix, _FRAME_SIZE, **options), id=str(index))
    return library


def _get_reference_media(advert_index):
    return _REFERENCE_MEDIA[advert_index % len(_REFERENCE_MEDIA)]


def draw_feed(seed, delivery, advert_count, library_size, encoding_count):
    """Return random parts, and a few gaps in them. Each clip has `encoding_count` encodings."""
    rng, parts = random.Random(f"{seed} {delivery}"), []

    def draw_part(clip_seed, seconds):
        encoding_rng = random.Random(f"{clip_seed} {delivery} {rng.randrange(encoding_count)}")
        return encode_part(clip_seed, seconds, delivery, draw_encoding(encoding_rng, delivery))

    def draw_programme():
        index = rng.randrange(len(PROGRAMME_SECONDS))
        return draw_part(_FIRST_PROGRAMME_SEED + index, PROGRAMME_SECONDS[index])

    for position in range(advert_count):
        if not position or rng.random() < 0.3:
            parts.append(draw_programme())
        index = rng.randrange(library_size)
        advert = draw_part(_FIRST_ADVERT_SEED + index, ADVERT_SECONDS[index])
        parts.append(advert._replace(advert_index=index))
    parts.append(draw_programme())
    gaps_by_rendition = {}
    if delivery != "ts" and rng.random() < 0.3:
        part_index, name = rng.randrange(1, len(parts) - 1), rng.choice(sorted(parts[0].renditions))
        gaps_by_rendition[name] = {(part_index, 1), (part_index, 2)}
    return parts, gaps_by_rendition


def classify_adverts(url, parts, gaps_by_rendition, library):
    """Scan `url`, and count its adverts as "found", "in a gap", or by how they are wrong."""
    airings, searched = [], {"video": [], "audio": []}
    with open_packet_source(url) as packets:
        pipeline = Pipeline("feed", library.reference_store)
        for step in run_pipeline(packets, pipeline, library.searcher.handle_request):
            airings += [airing for airing in step.events if airing.event == "end"]
            for medium, spans in step.searched_by_medium.items():
                searched[medium] += spans
    damaged_indices = {index for gaps in gaps_by_rendition.values() for index, _ in gaps}
    outcomes, start, drift_seconds = Counter(), 0.0, 0.0
    for part_index, part in enumerate(parts):
        span = Span(start, start + part.seconds)
        start, drift_seconds = span.end, drift_seconds + _SPLICE_DRIFT_SECONDS
        if part.advert_index is None:
            continue
        matches = [
            airing
            for airing in airings
            if airing.reference == str(part.advert_index)
            and span.start < (airing.source_start + airing.source_end) / 2 < span.end
        ]
        airings = [airing for airing in airings if airing not in matches]
        has_recorded_gap = any(
            gap.seconds > _MIN_GAP_SECONDS
            for medium in _get_reference_media(part.advert_index)
            for gap in find_uncovered(searched[medium], span)
        )
        errors = [airing.source_start - span.start for airing in matches if airing.extent == "full"]
        if (
            len(matches) == len(errors) == 1
            and abs(errors[0]) < _START_TOLERANCE_SECONDS + drift_seconds
        ):
            outcomes["found"] += 1
            start, drift_seconds = start + errors[0], 0.0
        elif has_recorded_gap and part_index in damaged_indices:
            outcomes["in a gap"] += 1
        else:
            found = [(a.extent, round(a.source_start, 1), round(a.source_end, 1)) for a in matches]
            outcomes[f"advert {part.advert_index} at {span.start:.1f} s gave {found}"] += 1
    outcomes.update(f"advert {a.reference} at {a.source_start:.1f} s is extra" for a in airings)
    return outcomes
