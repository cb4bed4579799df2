"""Feeds in broadcast formats, made from real footage with sound. A tenth of each is copies.

Their library is that of the exam with seed 1, plus a few jingles for radio.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from tests.benchmarks import exam
from tests.benchmarks.common import (
    create_argument_parser,
    parse_json_lines,
    run_ffmpeg,
    write_json_lines,
)

SEED = 1
FILLER_SCHEDULE = (9, 9, 9, 9, None, 9, 9, 9, 9, None, 9, 9, 9, 9)
"""The duration of each filler segment. None marks a copy."""
COPY_SECONDS = 6
GRAIN_FILTER = "noise=c0s=3:c0f=t"
"""Most footage is upscaled. Grain adds the detail that the encoder needs to reach its bit rate."""


@dataclass(frozen=True)
class BroadcastFormat:
    title: str
    video_filter: str | None
    encoder_options: str
    suffix: str = ".ts"


FORMATS = {
    "h264": BroadcastFormat(
        "1080p25 H.264, 6 Mbit/s",
        f"fps=25,scale=1920:1080,setsar=1,{GRAIN_FILTER}",
        "-c:v libx264 -preset superfast -b:v 6M -maxrate 6M -bufsize 6M -g 50 -sc_threshold 0"
        " -c:a aac -b:a 128k",
    ),
    "mpeg2": BroadcastFormat(
        "1080i25 MPEG-2, 15 Mbit/s",
        f"scale=1920:1080,setsar=1,fps=50,tinterlace=interleave_top,{GRAIN_FILTER}",
        "-c:v mpeg2video -flags +ilme+ildct -top 1 -b:v 15M -maxrate 15M -bufsize 9M -qmin 1"
        " -g 12 -bf 2 -c:a mp2 -b:a 192k",
    ),
    "sd": BroadcastFormat(
        "576i25 MPEG-2, 4 Mbit/s",
        f"scale=720:576,setsar=64/45,fps=50,tinterlace=interleave_top,{GRAIN_FILTER}",
        "-c:v mpeg2video -flags +ilme+ildct -top 1 -b:v 4M -maxrate 4M -bufsize 1835k -qmin 1"
        " -g 12 -bf 2 -c:a mp2 -b:a 192k",
    ),
    "radio": BroadcastFormat("Radio, MP3, 128 kbit/s", None, "-c:a libmp3lame -b:a 128k", ".mp3"),
    "hevc": BroadcastFormat(
        "1080p50 HEVC, 8 Mbit/s",
        f"scale=1920:1080,setsar=1,fps=50,{GRAIN_FILTER}",
        "-c:v libx265 -preset ultrafast -b:v 8M -maxrate 8M -bufsize 8M -x265-params"
        " keyint=100:scenecut=0:pools=none:frame-threads=1:log-level=none -c:a aac -b:a 128k",
    ),
}
REKEYED = {"keys-2s": 2, "keys-10s": 10}
"""Exam feeds with key frames at fixed times, so that no copy starts on a scene-cut key frame."""
REKEYED_FEEDS = ("plain", "short", "t2-inset")


@dataclass(frozen=True)
class BenchmarkFeed:
    name: str
    title: str
    directory: Path

    @property
    def files(self):
        return sorted((self.directory / "feeds").iterdir())

    @property
    def truth(self):
        return self.directory / "truth.jsonl"

    @property
    def seconds(self):
        records = parse_json_lines(self.truth.read_text())
        return sum(record["source_end"] - record["source_start"] for record in records)


def split_audio_clips(footage):
    """Return audio clips for jingles and for filler, from audio/ or else the filler videos."""
    _, unrelated, _ = exam.split_works(footage.video, Random(SEED))
    audio_clips = exam.probe_works(footage.audio, "audio") or [
        clip for clip in unrelated if clip.is_audible and not clip.start
    ]
    audio_clips = [clip for clip in audio_clips if clip.seconds >= 10]
    if len(audio_clips) < 2:
        raise SystemExit(
            "the footage needs an audio/ directory with two recordings of 10 s or more"
        )
    jingles = [replace(clip, seconds=min(20, clip.seconds)) for clip in audio_clips[::3]]
    return jingles, [clip for index, clip in enumerate(audio_clips) if index % 3]


def get_reference_directories(footage):
    """Return the directories that contain the references of these feeds."""

    def write_jingles(directory):
        directory.mkdir()
        for clip in split_audio_clips(footage)[0]:
            run_ffmpeg(
                *exam.get_input_arguments(clip),
                "-vn",
                "-t",
                clip.seconds,
                directory / f"{clip.reference}.flac",
            )

    return [
        exam.get_cached_exam(footage, SEED) / "references",
        footage.get_or_build("jingles", write_jingles),
    ]


def write_broadcast(footage, name, directory):
    feed_format, rng = FORMATS[name], Random(name)
    library, unrelated, _ = exam.split_works(footage.video, Random(SEED))
    jingles, audio_filler = split_audio_clips(footage)
    inputs, graph, pads, truth, time = [], [], "", [], 0
    for index, filler_seconds in enumerate(FILLER_SCHEDULE):
        seconds = filler_seconds or COPY_SECONDS
        video_clip = exam.choose_excerpt(unrelated, rng, seconds)
        audio_clip = exam.choose_excerpt(audio_filler, rng, seconds)
        record = {"source": name, "source_start": time, "source_end": (time := time + seconds)}
        record["work"] = (video_clip if feed_format.video_filter else audio_clip).work
        if not filler_seconds:
            reference_clip, video_clip = choose_copy(
                library if feed_format.video_filter else jingles, rng, not feed_format.video_filter
            )
            audio_clip = video_clip if video_clip.is_audible else audio_clip
            start = round(video_clip.start - reference_clip.start, 3)
            record |= {"work": reference_clip.work, "reference": reference_clip.reference}
            record |= {"reference_start": start, "reference_end": start + seconds}
        truth.append(record)
        inputs += [*exam.get_input_arguments(video_clip), *exam.get_input_arguments(audio_clip)]
        if feed_format.video_filter:
            graph.append(
                f"[{2 * index}:v]setpts=PTS-STARTPTS,format=yuv420p,tpad=stop_mode=clone:stop=-1,"
                f"{feed_format.video_filter},trim=end={seconds}[v{index}]"
            )
            pads += f"[v{index}]"
        graph.append(
            f"[{2 * index + 1}:a]asetpts=PTS-STARTPTS,aresample=48000,"
            f"aformat=channel_layouts=stereo,apad,atrim=end={seconds}[a{index}]"
        )
        pads += f"[a{index}]"
    graph.append(
        f"{pads}concat=n={len(FILLER_SCHEDULE)}:v={int(bool(feed_format.video_filter))}:a=1"
    )
    (directory / "feeds").mkdir(parents=True)
    run_ffmpeg(*inputs, "-filter_complex_threads", 1, "-filter_complex", ";".join(graph),
           *feed_format.encoder_options.split(), "-threads", 1, "-map_metadata", -1,
           directory / "feeds" / f"{name}{feed_format.suffix}")  # fmt: skip
    write_json_lines(directory / "truth.jsonl", truth)


def choose_copy(reference_clips, rng, audio_only):
    """Choose a reference clip and a recognisable excerpt of it."""
    for _ in range(exam.MAX_EXCERPT_ATTEMPTS):
        reference_clip = rng.choice(reference_clips)
        clip = exam.choose_excerpt([reference_clip], rng, COPY_SECONDS)
        if clip.seconds == COPY_SECONDS and exam.is_recognisable(clip, audio_only):
            return reference_clip, clip
    raise SystemExit(f"no recognisable excerpt in {exam.MAX_EXCERPT_ATTEMPTS} attempts")


def write_rekeyed(footage, name, directory):
    original = exam.get_cached_exam(footage, SEED)
    (directory / "feeds").mkdir(parents=True)
    for feed in REKEYED_FEEDS:
        run_ffmpeg("-threads", 1, "-i", original / "feeds" / f"{feed}.mp4", "-c:v", "libx264",
                   "-preset", "superfast", "-crf", 22, "-g", REKEYED[name] * exam.FPS,
                   "-sc_threshold", 0, "-threads", 1,
                   directory / "feeds" / f"{feed}.ts")  # fmt: skip
    truth = parse_json_lines((original / "truth.jsonl").read_text())
    write_json_lines(
        directory / "truth.jsonl", [record for record in truth if record["source"] in REKEYED_FEEDS]
    )


def get_cached_feed(footage, name):
    """Return the feed `name`, building it on first use."""
    if name in FORMATS:
        title, write_feed = FORMATS[name].title, write_broadcast
    else:
        title, write_feed = f"360p25 H.264, key frames {REKEYED[name]} s apart", write_rekeyed
    return BenchmarkFeed(
        name,
        title,
        footage.get_or_build(name, lambda directory: write_feed(footage, name, directory)),
    )


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--feeds", nargs="+", choices=[*FORMATS, *REKEYED])
    args = parser.parse_args()
    print(*get_reference_directories(args.footage), sep="\n")
    for name in args.feeds or [*FORMATS, *REKEYED]:
        print(get_cached_feed(args.footage, name).directory, flush=True)


if __name__ == "__main__":
    main()
