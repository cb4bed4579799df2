"""HLS and DASH with inserted adverts, and the faults of their renditions, on a mock server."""

import re
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from itertools import accumulate
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import ciphers, padding

from tests.splices import (
    Encoding,
    build_dash_periods,
    build_hls_lines,
    encode_part,
    serve_dash,
    serve_hls,
    serve_parts,
)
from tests.stream_servers import ScriptedHttpServer, run_ffmpeg
from vcdstream.media.demuxer import MediaPacket
from vcdstream.media.streams import dash, periods, segment_fetcher, segment_run
from vcdstream.media.streams.connector import StreamConnector
from vcdstream.media.streams.events import MediaLoss, SegmentDate
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.packet_source import open_packet_source
from vcdstream.media.streams.segments import StreamEnded, StreamPosition
from vcdstream.model.records import Span
from vcdstream.model.spans import merge_spans
from vcdstream.util.errors import MediaError

SEPARATE_DELIVERIES = ("hls-separate-ts", "hls-separate-fmp4", "dash")
PROGRAMME_ENCODING = Encoding(first_timestamp=7200.0, audio_segment_seconds=2.0)
ADVERT_ENCODING = Encoding(size="160x120", sample_rate=32000, audio_segment_seconds=0.7)
START_DATE = 1_800_000_000.0


class SimulatedTime:
    """Replaces the `time` module. Sleeping advances it at once, and calls `on_advance`."""

    def __init__(self):
        self.elapsed_seconds, self.on_advance = 0.0, lambda: None

    def monotonic(self):
        return self.elapsed_seconds

    def time(self):
        return START_DATE + self.elapsed_seconds

    def sleep(self, seconds):
        self.elapsed_seconds += seconds + 1e-6
        self.on_advance()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    simulated_time = SimulatedTime()
    for module in (dash, periods, segment_fetcher):
        monkeypatch.setattr(module, "time", simulated_time)
    monkeypatch.setattr(periods.gc, "collect", lambda: None)
    return simulated_time


@pytest.fixture
def server():
    with ScriptedHttpServer() as http_server:
        yield http_server


def encode_programme(delivery, encoding=PROGRAMME_ENCODING):
    return encode_part(620, 5.0, delivery, encoding)


def encode_break(delivery):
    """Return 5 s of programme, two adverts of 3 s and 5 s of programme."""
    advert = encode_part(621, 3.0, delivery, ADVERT_ENCODING)
    return [encode_programme(delivery), advert, advert, encode_programme(delivery)]


def read_stream(url, position=None, **options):
    """Read the stream to its end, and return its spans by medium and by sample rate."""
    spans, result = defaultdict(list), SimpleNamespace(losses=[], dates=[])
    connector = StreamConnector(StreamOptions(url, **options), position=position)
    with (
        ExitStack() as resources,
        suppress(StreamEnded),
        closing(connector.read_connection(resources)) as items,
    ):
        for item in items:
            if isinstance(item, MediaLoss):
                result.losses.append(item.cause)
            elif isinstance(item, SegmentDate):
                result.dates.append(item)
            elif isinstance(item, MediaPacket) and item.raw.size:
                span = Span(item.time, item.time + item.seconds)
                spans[item.medium].append(span)
                for frame in item.raw.decode() if item.medium == "audio" else ():
                    spans[frame.rate].append(span)
    result.spans = {key: merge_spans(values, 0.15) for key, values in spans.items()}
    result.frame_count = len(spans["video"])
    return result


def approx_spans(*spans, tolerance=0.25):
    return [pytest.approx(span, abs=tolerance) for span in spans]


def count_requests(server, path):
    return sum(requested.partition("?")[0] == path for requested in server.get_requested_paths())


def publish_live_hls(server, clock, parts, window_seconds=6, header=""):
    """List each segment once it is complete. The playlists omit the discontinuity sequence."""
    url = serve_hls(server, parts)
    lines = {name: build_hls_lines(server, parts, name) for name in parts[0].renditions}

    def publish():
        for name, texts in lines.items():
            ends = list(accumulate(s.seconds for p in parts for s in p.renditions[name].segments))
            now = clock.elapsed_seconds + 2.1
            listed = [index for index, end in enumerate(ends) if now - window_seconds < end <= now]
            rows = [
                "#EXTM3U",
                "#EXT-X-TARGETDURATION:2",
                f"#EXT-X-MEDIA-SEQUENCE:{listed[0] if listed else 0}",
            ]
            maps = re.findall("#EXT-X-MAP.*", "\n".join(texts[: listed[0] if listed else 0]))
            rows += [header, *maps[-1:], *(texts[index] for index in listed)]
            rows += ["#EXT-X-ENDLIST"] * (now >= ends[-1])
            server.responses[f"/{name}.m3u8"] = "\n".join(rows).encode()

    clock.on_advance = publish
    publish()
    return url


@pytest.mark.parametrize("delivery", SEPARATE_DELIVERIES)
def test_separate_audio_is_paired_by_period(server, delivery):
    result = read_stream(serve_parts(server, encode_break(delivery), delivery))
    assert result.spans["video"] == approx_spans((0, 16))
    assert result.spans["audio"] == approx_spans((0, 16))
    assert result.spans[32000] == approx_spans((5, 11))
    assert not result.losses


@pytest.mark.parametrize("delivery", SEPARATE_DELIVERIES[:2])
def test_live_hls_audio_is_paired_while_discontinuities_expire(server, clock, delivery):
    result = read_stream(publish_live_hls(server, clock, encode_break(delivery)))
    assert result.spans["video"] == approx_spans((0, 15))
    assert result.spans["audio"] == approx_spans((0, 15))
    assert result.spans[32000] == approx_spans((4, 10))


def test_hls_audio_is_paired_although_its_dates_are_offset(server):
    url = serve_hls(server, encode_break("hls-separate-ts"))
    for name, seconds in (("video", "00"), ("audio", "01.4")):
        tag = f"#EXT-X-PROGRAM-DATE-TIME:2027-01-01T00:00:{seconds}Z\n#EXTINF".encode()
        path = f"/{name}.m3u8"
        server.responses[path] = server.responses[path].replace(b"#EXTINF", tag, 1)
    result = read_stream(url)
    assert result.spans["audio"] == approx_spans((0, 16))
    assert result.spans[32000] == approx_spans((5, 11))


@pytest.mark.parametrize("delivery", SEPARATE_DELIVERIES[1:])
def test_reopening_fragments_of_different_durations_loses_no_audio(server, monkeypatch, delivery):
    monkeypatch.setattr(segment_run, "_MAX_FRAGMENTS_PER_RUN", 2)
    result = read_stream(serve_parts(server, [encode_programme(delivery)], delivery))
    assert result.spans["video"] == approx_spans((0, 5))
    assert result.spans["audio"] == approx_spans((0, 5))


def test_audio_stays_aligned_when_its_timestamps_have_wrapped(server):
    """The video has 64-bit timestamps that are past 26.5 hours, and the audio has 33-bit ones."""
    encoding = Encoding(first_timestamp=100_000.0)
    video = encode_programme("hls-separate-fmp4", encoding).renditions["video"]
    part = encode_programme("hls-separate-ts", encoding)
    url = serve_hls(server, [part._replace(renditions=part.renditions | {"video": video})])
    # FFmpeg's TS muxer delays its timestamps by 1.4 s.
    assert read_stream(url).spans["audio"][0].start == pytest.approx(1.4, abs=0.15)


@pytest.mark.parametrize("delivery", SEPARATE_DELIVERIES)
@pytest.mark.parametrize("fault", ["gap", "404"])
def test_lost_audio_segment_does_not_stop_the_video(server, delivery, fault):
    gaps = {"audio": {(0, 1)}} if fault == "gap" else {}
    url = serve_parts(server, [encode_programme(delivery)], delivery, gaps)
    if fault == "404":
        del server.responses[[p for p in server.responses if p.startswith("/audio/")][-2]]
    result = read_stream(url)
    assert (result.frame_count, result.losses) == (125, [])
    assert result.spans["audio"] == approx_spans((0, 2), (4, 5))


def test_missing_audio_playlist_does_not_stop_the_video(server, clock):
    url = publish_live_hls(server, clock, encode_break("hls-separate-ts"))
    publish = clock.on_advance

    def publish_with_outage():
        publish()
        if 2 < clock.elapsed_seconds < 9:
            server.responses["/audio.m3u8"] = 404

    clock.on_advance = publish_with_outage
    result = read_stream(url)
    assert result.spans["video"] == approx_spans((0, 15))
    assert result.spans[48000][-1] == pytest.approx((10, 15), abs=0.25)


@pytest.mark.parametrize("delivery", ["hls", "hls-separate-fmp4", "dash"])
def test_gap_in_the_video_does_not_end_a_scan(server, delivery):
    gaps = dict.fromkeys(("muxed", "video"), frozenset({(0, 1), (0, 2)}))
    url = serve_parts(server, [encode_programme(delivery)], delivery, gaps)
    with open_packet_source(url) as packets:
        assert max(packet.time for packet in packets) == pytest.approx(5, abs=0.2)
    result = read_stream(url)
    assert len(result.losses) == 1
    assert result.spans["video"] == approx_spans((0, 1), (3, 5))
    assert len(result.spans["audio"]) == (2 if delivery == "hls" else 1)


@pytest.mark.parametrize("fault", ["playlist", "segment", "stall"])
def test_backup_variant_takes_over(server, fault):
    serve_hls(server, [encode_programme("hls")])
    playlist = server.responses["/muxed.m3u8"]
    server.responses["/primary.m3u8"] = {
        "playlist": 404,
        "segment": playlist.replace(b"0-2", b"missing"),
        "stall": playlist[: playlist.index(b"0-0") + 3],
    }[fault]
    variant = "#EXT-X-STREAM-INF:BANDWIDTH=9000"
    server.responses["/main.m3u8"] = (
        f"#EXTM3U\n{variant}\nprimary.m3u8\n{variant}\nmuxed.m3u8".encode()
    )
    result = read_stream(f"{server.url}/main.m3u8")
    assert (result.frame_count, result.losses) == (125, [])


def test_short_hole_between_periods_is_no_loss(server):
    dash_periods = build_dash_periods(server, encode_break("dash"), hole_seconds=0.03)
    result = read_stream(serve_dash(server, dash_periods))
    assert not result.losses
    assert result.spans["video"] == approx_spans((0, 16.1))


def test_media_outside_its_period_is_not_read(server):
    programme, advert, *_ = encode_break("dash")
    parts = [advert._replace(seconds=1.5), programme._replace(seconds=3)]
    dash_periods = build_dash_periods(server, parts)
    dash_periods[1] = dash_periods[1].replace('Offset="7200000"', 'Offset="7201500"')
    result = read_stream(serve_dash(server, dash_periods))
    assert result.spans[32000] == approx_spans((0, 1.5), tolerance=0.1)
    assert result.spans[48000] == approx_spans((1.5, 4.5), tolerance=0.1)
    assert result.spans["video"] == approx_spans((0, 4.5), tolerance=0.15)


def test_period_with_segment_base_or_without_video_is_read(server):
    programme, advert, *_ = encode_break("dash")
    audio_only = advert._replace(renditions={"audio": advert.renditions["audio"]})
    dash_periods = build_dash_periods(server, [programme, advert, audio_only, programme])
    dash_periods[1] = '<Period duration="PT3S">'
    for name, (init_data, segments) in advert.renditions.items():
        server.responses[f"/{name}.mp4"] = init_data + b"".join(s.data for s in segments)
        dash_periods[1] += f"""<AdaptationSet mimeType="{name}/mp4"><Representation bandwidth="1">
          <BaseURL>{name}.mp4</BaseURL><SegmentBase/></Representation></AdaptationSet>"""
    dash_periods[1] += "</Period>"
    result = read_stream(serve_dash(server, dash_periods))
    assert result.spans["video"] == approx_spans((0, 8), (11, 16))
    assert result.spans[32000] == approx_spans((5, 11))


@pytest.mark.parametrize("scheme", ["http-iso", "http-xsdate"])
def test_live_dash_follows_utc_timing_location_and_update_period(server, clock, scheme):
    """The machine's clock is an hour behind the server's."""
    dash_periods = build_dash_periods(server, encode_break("dash"))
    start_date = START_DATE + 3600 - 1.1

    def format_date(date):
        return datetime.fromtimestamp(date, UTC).isoformat()

    server.responses["/time"] = lambda send: send(format_date(clock.time() + 3600).encode())
    dash_periods += [
        f"<Location>{server.url}/moved.mpd</Location>",
        f'<UTCTiming schemeIdUri="urn:mpeg:dash:utc:{scheme}:2014" value="{server.url}/time"/>',
    ]
    attributes = f"""type="dynamic" availabilityStartTime="{format_date(start_date)}"
        minimumUpdatePeriod="PT4S" mediaPresentationDuration="PT16S" """
    serve_dash(server, dash_periods, attributes, "/moved.mpd")
    result = read_stream(serve_dash(server, dash_periods, attributes))
    assert result.spans["video"] == approx_spans((0, 16))
    assert result.spans["audio"] == approx_spans((0, 16))
    assert result.dates[0].error_seconds == pytest.approx(3600, abs=2)
    assert count_requests(server, "/main.mpd") == 1
    assert 2 <= count_requests(server, "/moved.mpd") <= clock.elapsed_seconds / 4
    assert clock.elapsed_seconds == pytest.approx(15, abs=1)


def test_live_playlist_is_reloaded_once_for_each_segment(server, clock):
    read_stream(publish_live_hls(server, clock, encode_break("hls")))
    assert count_requests(server, "/muxed.m3u8") <= clock.elapsed_seconds + 1


def test_unchanged_playlist_is_reloaded_after_half_its_target_duration(server, clock):
    url = serve_hls(server, [encode_programme("hls")])
    playlist = server.responses["/muxed.m3u8"].replace(b"#EXT-X-ENDLIST", b"")
    server.responses["/muxed.m3u8"] = playlist.replace(b"DURATION:2", b"DURATION:6")
    with pytest.raises(MediaError, match="stopped growing"):
        read_stream(url)
    assert count_requests(server, "/muxed.m3u8") <= clock.elapsed_seconds / 3 + 2


def test_decimal_target_duration_variables_and_encrypted_init_section(server):
    serve_hls(server, [encode_programme("hls-separate-fmp4")])
    key, iv = bytes(range(16)), bytes(15) + b"\7"
    for path in [path for path in server.responses if path.startswith("/video/")]:
        padder = padding.PKCS7(128).padder()
        cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(iv)).encryptor()
        server.responses[path] = cipher.update(
            padder.update(server.responses[path]) + padder.finalize()
        )
    server.responses["/key-7"] = key
    header = b"""DURATION:2.0
#EXT-X-DEFINE:IMPORT="kind"
#EXT-X-DEFINE:QUERYPARAM="id"
#EXT-X-KEY:METHOD=AES-128,URI="key-{$id}",IV=0x07"""
    playlist = server.responses["/video.m3u8"].replace(b"video/", b"{$kind}/")
    server.responses["/video.m3u8"] = playlist.replace(b"DURATION:2", header)
    server.responses["/main.m3u8"] = b"""#EXTM3U
#EXT-X-DEFINE:NAME="kind",VALUE="video"
#EXT-X-STREAM-INF:BANDWIDTH=9000
{$kind}.m3u8?id=7"""
    assert read_stream(f"{server.url}/main.m3u8").frame_count == 125


def test_cookie_survives_a_redirect_to_the_same_server(server):
    server.responses["/watch"] = serve_hls(server, [encode_programme("hls")])
    read_stream(f"{server.url}/watch", headers={"Cookie": "session=1"})
    assert {headers["Cookie"] for _, headers in server.requests} == {"session=1"}


@pytest.mark.parametrize(
    "description", ['LANGUAGE="qad"', 'CHARACTERISTICS="public.accessibility.describes-video"']
)
def test_main_hls_audio_is_preferred_to_a_default_description(server, description):
    url = serve_hls(server, [encode_programme("hls-separate-ts")])
    tag = f'#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="AD",DEFAULT=YES,{description},URI="ad.m3u8"'
    playlist = server.responses["/main.m3u8"]
    server.responses["/main.m3u8"] = playlist.replace(b"\n", f"\n{tag}\n".encode(), 1)
    assert read_stream(url).spans["audio"] == approx_spans((0, 5))


@pytest.mark.parametrize("delivery", ["hls", "dash"])
def test_checkpoint_skips_an_ended_stream_unless_it_is_replaced(server, delivery):
    programme, advert, *_ = encode_break(delivery)
    url, position = serve_parts(server, [programme], delivery), StreamPosition()
    assert read_stream(url, position).frame_count == 125
    checkpoint = position.checkpoint
    assert read_stream(url, StreamPosition(checkpoint=checkpoint)).frame_count == 0
    serve_parts(server, [programme, advert], delivery)
    assert read_stream(url, StreamPosition(checkpoint=checkpoint)).spans["video"] == approx_spans(
        (0, 3)
    )
    serve_parts(server, [advert, programme], delivery)
    assert read_stream(url, StreamPosition(checkpoint=checkpoint)).spans["video"] == approx_spans(
        (0, 8)
    )


def test_unreadable_advert_is_a_loss_of_its_duration(server):
    url = serve_hls(server, encode_break("hls"))
    server.responses |= {f"/muxed/1-{index}": b"<html>No advert</html>" for index in range(3)}
    result = read_stream(url)
    assert len(result.losses) == 1
    assert result.spans["video"] == approx_spans((0, 5), (8, 16))


def test_advert_without_the_requested_programme_is_read(server, tmp_path):
    url = serve_hls(server, encode_break("hls")[:2])
    (tmp_path / "in.ts").write_bytes(server.responses["/muxed/1-0"])
    run_ffmpeg("-i", tmp_path / "in.ts", "-c", "copy", "-mpegts_service_id", 9, tmp_path / "out.ts")
    server.responses["/muxed/1-0"] = (tmp_path / "out.ts").read_bytes()
    playlist = server.responses["/muxed.m3u8"]
    server.responses["/muxed.m3u8"] = playlist[: playlist.index(b"1-0") + 3] + b"\n#EXT-X-ENDLIST"
    assert read_stream(url, programme="1").spans["video"] == approx_spans((0, 6))


def test_hole_in_live_dash_is_dated(server):
    dash_periods = build_dash_periods(server, [encode_programme("dash")], {"video": {(0, 2)}})
    start = datetime.fromtimestamp(START_DATE - 1.1, UTC).isoformat()
    attributes = f'type="dynamic" availabilityStartTime="{start}" mediaPresentationDuration="PT5S"'
    dates = read_stream(serve_dash(server, dash_periods, attributes)).dates
    assert [date.date - START_DATE + 1.1 for date in dates] == pytest.approx(range(5), abs=0.01)


@pytest.mark.parametrize("update_seconds", [1, 8])
def test_live_periods_that_appear_as_they_begin_are_read_whole(server, clock, update_seconds):
    """The templates are numbered, the last period has no end, and audio overhangs each period."""
    programme = encode_programme("dash", Encoding(audio_segment_seconds=2.0))
    advert = encode_part(621, 3.0, "dash", Encoding(sample_rate=32000, audio_segment_seconds=2.0))
    texts = {}
    for start, part in ((0, programme), (3, advert), (6, programme)):
        texts[start] = f'<Period start="PT{start}S">'
        for name, (init_data, segments) in part.renditions.items():
            server.responses[f"/{start}/{name}"] = init_data
            server.responses |= {f"/{start}/{name}-{n}": s.data for n, s in enumerate(segments, 1)}
            texts[start] += f"""<AdaptationSet contentType="{name}"><Representation>
              <SegmentTemplate initialization="{start}/{name}" media="{start}/{name}-$Number$"
                duration="{1 if name == "video" else 2}"/></Representation></AdaptationSet>"""
        texts[start] += "</Period>"
    start_date = datetime.fromtimestamp(START_DATE - 2.1, UTC).isoformat()
    attributes = f"""type="dynamic" availabilityStartTime="{start_date}"
        minimumUpdatePeriod="PT{update_seconds}S" mediaPresentationDuration="PT11S" """

    def publish():
        begun = [text for start, text in texts.items() if start <= clock.elapsed_seconds + 2.1]
        return serve_dash(server, begun, attributes)

    clock.on_advance = publish
    result = read_stream(publish())
    assert [span.seconds for span in result.spans[32000]] == [pytest.approx(3, abs=0.15)]
    assert result.spans[48000][-1].seconds == pytest.approx(5, abs=0.15)
    assert result.spans["video"][-1].seconds > 7.8
    assert not result.losses or update_seconds > 1
