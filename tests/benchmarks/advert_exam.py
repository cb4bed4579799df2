"""Builds an exam of whole adverts in breaks, as a monitor's users bill on them.

It writes references/ (the library), feeds/ (the same breaks as HD and as SD television, and
a radio station) and truth.jsonl (a line for each advert that airs, with what the log must say).
Needs Debian's ffmpeg, espeak-ng and fonts-dejavu-core.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from random import Random

import av

from tests.benchmarks.common import get_core_count, list_files, run_ffmpeg, write_json_lines

SHOT_SECONDS, CARD_SECONDS = 4, 3
FONT = "fontfile=/usr/share/fonts/truetype/dejavu/DejaVuSans-Bold.ttf"
FIT_FILTER = "scale=1280:720:force_original_aspect_ratio=increase,crop=1280:720,setsar=1,fps=25"
AUDIO_PROCESSING = "acompressor=threshold=0.08:ratio=6:makeup=2,alimiter,lowpass=15000"
TOWNS = "Leeds Bristol Norwich Dundee Swansea Exeter Carlisle Brighton Derby Belfast".split()  # noqa: SIM905
WORDS = """fresh bright family summer winter kitchen garden journey comfort morning evening quality
bargain delivery weekend holiday coffee sofa engine window cotton silver gentle modern simple clever
famous honest natural perfect discover imagine choose enjoy remember visit order taste travel save
mountain river market village harbour orchard station cinema library bakery""".split()  # noqa: SIM905

Excerpt = tuple[Path, float]


@dataclass(frozen=True)
class Spot:
    id: str
    shots: tuple[Excerpt, ...]
    """Empty for radio."""
    seconds: float
    bed: Excerpt
    voice: str
    script: str
    offer: str
    """The last words that are spoken."""
    price: str | None = None
    card: tuple[str, str, str] | None = None
    """Its colour, the brand and the dealer."""
    audio_filter: str = "anull"
    """What the station does to its sound."""


@dataclass(frozen=True)
class Slot:
    kind: str
    aired: Spot
    listed: tuple[Spot, ...]
    expect: str
    """full, partial, altered (it differs from the first listed spot) or nothing."""


def probe_durations(directory: Path) -> dict[Path, float]:
    """Return the seconds of each media file in `directory`, in order of name."""
    durations = {}
    for path in list_files(directory):
        with suppress(av.FFmpegError), av.open(str(path), metadata_errors="replace") as file:
            if file.duration:
                durations[path] = file.duration / av.time_base
    return durations


def list_excerpts(directory: Path, seconds: int, remainders: range) -> list[Excerpt]:
    """Return non-overlapping excerpts of the files whose index mod 4 is in `remainders`.

    Files named `speech-*` or `nature-*` are no music beds, and are left out.
    """
    return [
        (path, start)
        for index, (path, duration) in enumerate(probe_durations(directory).items())
        if index % 4 in remainders and not path.name.startswith(("speech-", "nature-"))
        for start in range(0, int(duration - seconds - 0.5), seconds + 1)
    ]


class SpotGenerator:
    """Generates random adverts. Music beds are reused once all have been drawn."""

    def __init__(self, footage: Path, music: Path, rng: Random) -> None:
        shots, beds = (
            list_excerpts(footage, SHOT_SECONDS, range(3)),
            list_excerpts(music, 20, range(4)),
        )
        if not beds:
            raise SystemExit(f"{music} contains no music of more than 21 s")
        self._rng, self._shots, self._beds = (
            rng,
            rng.sample(shots, len(shots)),
            cycle(rng.sample(beds, len(beds))),
        )
        self._filler = list_excerpts(footage, SHOT_SECONDS, range(3, 4))
        self._spot_count = 0

    def create_spot(self, shots: int, seconds: float | None = None) -> Spot:
        rng = self._rng
        self._spot_count += 1
        if len(self._shots) < shots:
            raise SystemExit("too little footage: lower --each")
        length = seconds or SHOT_SECONDS * shots + CARD_SECONDS
        card = (
            f"0x{rng.getrandbits(24) & 0x9F9F9F:06x}",
            self._draw_words(2).upper(),
            rng.choice(TOWNS),
        )
        return Spot(
            id=f"spot-{self._spot_count:03}",
            shots=tuple(self._shots.pop() for _ in range(shots)),
            seconds=length,
            bed=next(self._beds),
            voice=rng.choice(["en-gb", "en-us", "en-gb+f3", "en-us+f4", "en-gb-scotland"]),
            script=self._draw_words(int(2 * (length - 4))),
            offer=self._draw_offer(),
            price=f"Now only £{rng.randint(11, 99)}9" if shots > 1 else None,
            card=card if shots else None,
        )

    def create_programme(self, has_video: bool) -> Spot:
        shots = tuple(self._rng.sample(self._filler, 2)) if has_video else ()
        return replace(
            self.create_spot(0, 2 * SHOT_SECONDS), shots=shots, audio_filter="volume=0.7"
        )

    def create_version(self, spot: Spot, change: str) -> Spot:
        """The same advert with another price, offer or dealer; or another that shares its parts."""
        rng, other = self._rng, replace(spot, id=f"{spot.id}-b")
        if change == "price":
            prices = (f"Now only £{n}9" for n in rng.sample(range(11, 100), 2))
            return replace(other, price=next(p for p in prices if p != spot.price))
        if change == "offer":
            return replace(other, offer=self._draw_offer())
        if change == "dealer" and spot.card:
            return replace(
                other, card=(*spot.card[:2], rng.choice([t for t in TOWNS if t != spot.card[2]]))
            )
        if change == "cut-down":
            return replace(
                other,
                shots=spot.shots[:1],
                seconds=SHOT_SECONDS + CARD_SECONDS,
                price=None,
                script=" ".join(spot.script.split()[:6]),
            )
        fresh = self.create_spot(len(spot.shots), spot.seconds)
        return replace(fresh, bed=spot.bed, voice=spot.voice, card=spot.card)

    def _draw_words(self, count: int) -> str:
        return " ".join(self._rng.choices(WORDS, k=count))

    def _draw_offer(self) -> str:
        rng = self._rng
        return f"{rng.choice(WORDS)} {rng.randint(11, 69)} percent off in {rng.choice(TOWNS)}"


def generate_slots(generator: SpotGenerator, rng: Random, has_video: bool) -> Iterator[Slot]:
    """One advert of each kind."""

    def draw_spot() -> Spot:
        return (
            generator.create_spot(rng.choice([2, 3]))
            if has_video
            else generator.create_spot(0, rng.choice([15, 20]))
        )

    def derive_aired_spot(spot: Spot, **changes: object) -> Spot:
        return replace(spot, id=f"{spot.id}-aired", **changes)

    for spot in (
        draw_spot(),
        generator.create_spot(1) if has_video else generator.create_spot(0, 6),
    ):
        yield Slot("whole", spot, (spot,), "full")
    for change in ("price", "offer", "dealer", "cut-down") if has_video else ("offer",):
        pair = [spot := draw_spot(), generator.create_version(spot, change)]
        rng.shuffle(pair)
        yield Slot(f"{change} version", pair[0], tuple(pair), "full")
        if change != "cut-down":
            spot = draw_spot()
            yield Slot(
                f"unlisted {change}", generator.create_version(spot, change), (spot,), "altered"
            )
    spot = draw_spot()
    yield Slot(
        "cut short",
        derive_aired_spot(spot, seconds=spot.seconds - rng.choice([1, 2, 3])),
        (spot,),
        "partial",
    )
    spot = draw_spot()
    yield Slot("stranger", generator.create_version(spot, "all"), (spot,), "nothing")
    spot = draw_spot()
    if has_video:
        yield Slot("muted", derive_aired_spot(spot, audio_filter="volume=0"), (spot,), "altered")
        return
    for kind, change in (
        ("played fast", "asetrate=48000*{0},aresample=48000"),
        ("squeezed", "atempo={0}"),
    ):
        spot, seconds = draw_spot(), rng.choice([0.4, 0.6, 0.8])
        audio_filter = change.format(round(spot.seconds / (spot.seconds - seconds), 4))
        yield Slot(
            kind,
            derive_aired_spot(spot, audio_filter=audio_filter, seconds=spot.seconds - seconds),
            (spot,),
            "full",
        )


def render_spot(spot: Spot, master: Spot, path: Path) -> None:
    """`master` is the spot before the station cut or sped it up."""
    with tempfile.TemporaryDirectory() as temp_directory:
        for name, words in (("script", spot.script), ("offer", spot.offer)):
            speak = [
                "espeak-ng",
                "-v",
                spot.voice,
                "-s",
                "185",
                "-w",
                f"{temp_directory}/{name}.wav",
                words,
            ]
            subprocess.run(speak, check=True)
        offer_at = master.seconds - 3.2
        inputs: list[object] = ["-ss", spot.bed[1], "-i", spot.bed[0]]
        inputs += ["-i", f"{temp_directory}/script.wav", "-i", f"{temp_directory}/offer.wav"]
        graph = (
            "[0:a]aresample=48000,dynaudnorm,volume=0.3,apad[bed];"
            f"[1:a]aresample=48000,atrim=end={offer_at - 0.4},adelay=200[script];"
            f"[2:a]aresample=48000,adelay={offer_at * 1000:.0f}[offer];"
            f"[bed][script][offer]amix=3:normalize=0,aformat=s16:48000:stereo,{spot.audio_filter}[a]"
        )
        video_options: list[object] = []
        if spot.shots:
            for source, start in spot.shots:
                inputs += ["-threads", 1, "-ss", start, "-t", SHOT_SECONDS + 0.5, "-i", source]
            graph += f";{build_video_filter(spot)}"
            video_options = [
                "-map",
                "[v]",
                "-r",
                25,
                "-c:v",
                "libx264",
                "-preset",
                "ultrafast",
                "-crf",
                21,
            ]
        run_ffmpeg(*inputs, "-filter_complex_threads", 1, "-filter_complex", graph, *video_options,
                   "-map", "[a]", "-c:a", "pcm_s16le", "-t", spot.seconds, "-threads", 1,
                   path)  # fmt: skip


def build_video_filter(spot: Spot) -> str:
    hold = f"tpad=stop_mode=clone:stop=50,trim=end_frame={SHOT_SECONDS * 25},format=yuv420p"
    parts = [f"[{n + 3}:v]setpts=PTS-STARTPTS,{FIT_FILTER},{hold}" for n in range(len(spot.shots))]
    if spot.price:
        parts[-1] += f",{build_text_filter(spot.price, 44, 0.72)}:borderw=3"
    if spot.card:
        colour, brand, dealer = spot.card
        brand_filter = build_text_filter(brand, 72, 0.35)
        dealer_filter = build_text_filter(f"Visit our {dealer} showroom", 36, 0.6)
        background = f"color={colour}:1280x720:25:{CARD_SECONDS}"
        parts.append(f"{background},{brand_filter},{dealer_filter},format=yuv420p")
    labels = [f"[p{n}]" for n in range(len(parts))]
    return (
        "".join(f"{p}{n};" for p, n in zip(parts, labels, strict=True))
        + f"{''.join(labels)}concat={len(parts)}[v]"
    )


def build_text_filter(words: str, size: int, height: float) -> str:
    return f"drawtext={FONT}:text='{words}':fontsize={size}:fontcolor=white:x=(w-tw)/2:y=h*{height}"


def encode_feeds(listing: Path, feeds: Path, has_video: bool) -> None:
    source: list[object] = ["-f", "concat", "-safe", 0, "-i", listing]
    audio_filter: list[object] = ["-af", AUDIO_PROCESSING]
    if not has_video:
        run_ffmpeg(*source, *audio_filter, "-c:a", "libmp3lame", "-b:a", "64k", feeds / "radio.mp3")
        return
    logo = f"drawtext={FONT}:text=FIVE:fontsize=34:fontcolor=white@0.7:x=w-150:y=40"
    channel_filter = f"eq=contrast=1.05,{logo}"
    hd_options = "-c:v libx264 -preset superfast -b:v 2500k -g 50 -sc_threshold 0 -c:a aac -b:a 96k"
    sd_options = "-c:v mpeg2video -b:v 3500k -g 12 -bf 2 -c:a mp2 -b:a 192k"
    hd_output = ["-vf", channel_filter, *audio_filter, *hd_options.split(), feeds / "hd.ts"]
    sd_output = ["-vf", f"{channel_filter},scale=720:576", *audio_filter, *sd_options.split()]
    run_ffmpeg(*source, *hd_output, *sd_output, feeds / "sd.ts")


def build_feeds(
    generator: SpotGenerator, rng: Random, each: int, output_directory: Path, has_video: bool
) -> list[dict[str, object]]:
    plan = [slot for _ in range(each) for slot in generate_slots(generator, rng, has_video)]
    rng.shuffle(plan)
    suffix = ".mov" if has_video else ".wav"
    truth: list[dict[str, object]] = []
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        ThreadPoolExecutor(get_core_count()) as pool,
    ):
        paths = {
            spot.id: output_directory / "references" / (spot.id + suffix)
            for s in plan
            for spot in s.listed
        }
        jobs = [
            pool.submit(render_spot, spot, spot, paths[spot.id]) for s in plan for spot in s.listed
        ]
        listing, time = "", 0.0
        for index, slot in enumerate(plan):
            master = slot.listed[0] if slot.aired.id.endswith("-aired") else slot.aired
            before = [generator.create_programme(has_video)] if index % 4 == 0 else []
            for spot, original in [
                *((programme, programme) for programme in before),
                (slot.aired, master),
            ]:
                if spot.id not in paths:
                    paths[spot.id] = Path(temp_directory, spot.id + suffix)
                    jobs.append(pool.submit(render_spot, spot, original, paths[spot.id]))
                listing += f"file '{paths[spot.id].resolve()}'\nduration {spot.seconds}\n"
                time += spot.seconds
            for source in ("hd", "sd") if has_video else ("radio",):
                truth.append(
                    {
                        "source": source,
                        "kind": slot.kind,
                        "expect": slot.expect,
                        "reference": slot.listed[0].id,
                        "source_start": round(time - slot.aired.seconds, 2),
                        "source_end": round(time, 2),
                    }
                )
        for job in jobs:
            job.result()
        Path(temp_directory, "list").write_text(listing)
        encode_feeds(Path(temp_directory, "list"), output_directory / "feeds", has_video)
    return truth


def build_exam(footage: Path, music: Path, output_directory: Path, seed: int, each: int) -> None:
    """`each` is the number of adverts of each kind."""
    for subdirectory in ("references", "feeds"):
        (output_directory / subdirectory).mkdir(parents=True)
    rng = Random(seed)
    generator = SpotGenerator(footage, music, rng)
    truth = [
        line
        for has_video in (False, True)
        for line in build_feeds(generator, rng, each, output_directory, has_video)
    ]
    write_json_lines(output_directory / "truth.jsonl", truth)
