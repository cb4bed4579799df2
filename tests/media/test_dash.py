"""The timing model of DASH manifests."""

import pytest

from vcdstream.media.streams.dash import DashManifest
from vcdstream.media.streams.http_client import HttpResponse
from vcdstream.media.streams.options import StreamOptions
from vcdstream.util.errors import MediaError

LIVE_ATTRIBUTES = 'type="dynamic" availabilityStartTime="1970-01-01T00:00:00Z"'
NUMBERED_TEMPLATE = (
    '<SegmentTemplate media="$RepresentationID$-$Number%03d$" duration="4" timescale="2"/>'
)


def build_period(template=NUMBERED_TEMPLATE, attributes='start="PT0S"'):
    return f"""<Period {attributes}><BaseURL>media/</BaseURL>
      <AdaptationSet mimeType="video/mp4">{template}
        <Representation id="hd" bandwidth="900" height="1080"/>
        <Representation id="sd" bandwidth="300" height="480"/>
        <Representation id="tiny" bandwidth="100" height="180"/>
      </AdaptationSet></Period>"""


def build_audio_period(*tracks, start=0):
    """Each track is its language and its descriptors. Its representation's id is its index."""
    adaptation_sets = "".join(
        f"""<AdaptationSet mimeType="audio/mp4" lang="{language}">{descriptors}{NUMBERED_TEMPLATE}
        <Representation id="{index}" bandwidth="1"/></AdaptationSet>"""
        for index, (language, descriptors) in enumerate(tracks)
    )
    return f'<Period start="PT{start}S" duration="PT2S">{adaptation_sets}</Period>'


def build_timeline(entries, attributes=""):
    return f"""<SegmentTemplate media="$Time$" {attributes}>
      <SegmentTimeline>{entries}</SegmentTimeline></SegmentTemplate>"""


def parse_segments(attributes, periods, now="1970-01-01T00:01:40Z", medium="video", track=None):
    timing = f'<UTCTiming schemeIdUri="urn:mpeg:dash:utc:direct:2014" value="{now}"/>'
    text = f'<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" {attributes}>{periods}{timing}</MPD>'
    response = HttpResponse("http://127.0.0.1/tv/live.mpd", text.encode())
    manifest = DashManifest(None, response, StreamOptions(response.url, track=track))
    assert medium in manifest.list_media()
    return manifest.load_segment_list(medium).segments


def get_file_names(segments):
    return [s.resource and s.resource.url.rpartition("/")[2] for s in segments]


def test_live_segment_numbers_follow_the_time_of_utc_timing():
    segments = parse_segments(LIVE_ATTRIBUTES, build_period(), now="2027-01-15T08:00:00.1Z")
    assert len(segments) <= 61
    assert segments[-1].resource.url == "http://127.0.0.1/tv/media/sd-900000000"
    assert segments[-1].date == 1_799_999_998


def test_segment_timeline_with_offset_gap_and_future_segment():
    timeline = build_timeline(
        '<S t="600" d="20" r="1"/><S t="700" d="15"/><S t="1500" d="20"/>',
        'timescale="10" presentationTimeOffset="500"',
    )
    segments = parse_segments(LIVE_ATTRIBUTES, build_period(timeline, 'start="PT1M"'))
    assert get_file_names(segments) == ["600", "620", "700"]
    assert [(s.date, s.end) for s in segments] == [(70, 72), (72, 74), (80, 81.5)]


def test_negative_repeat_count_stops_at_the_next_entry():
    timeline = build_timeline('<S t="0" d="2" r="-1"/><S t="6" d="3" r="-1"/>')
    segments = parse_segments('mediaPresentationDuration="PT12S"', build_period(timeline))
    assert get_file_names(segments) == ["0", "2", "4", "6", "9"]


def test_segments_are_clipped_to_their_period():
    timeline = build_timeline('<S t="0" d="2" r="9"/>', 'presentationTimeOffset="3"')
    periods = build_period() + build_period(timeline, 'start="PT3S"')
    segments = parse_segments('mediaPresentationDuration="PT7S"', periods)
    assert [(s.start, s.end, s.begins_period) for s in segments] == [
        (0, 2, True),
        (2, 3, False),
        (3, 4, True),
        (4, 6, False),
        (6, 7, False),
    ]


@pytest.mark.parametrize(
    ("attributes", "period_attributes", "expected_starts"),
    [
        (LIVE_ATTRIBUTES, ['start="PT0S" duration="PT4S"', 'duration="PT4S"', ""], {0, 4, 8}),
        (LIVE_ATTRIBUTES, ['start="PT0S"', 'duration="PT4S"', 'start="PT10S"'], {0, 6, 10}),
        (LIVE_ATTRIBUTES, ['start="PT0S"', 'id="announced"'], {0}),
        ('type="static"', ["", ""], {0, 6}),
    ],
)
def test_period_without_start(attributes, period_attributes, expected_starts):
    timeline = build_timeline('<S t="0" d="2" r="2"/>')
    periods = "".join(build_period(timeline, text) for text in period_attributes)
    assert {segment.period for segment in parse_segments(attributes, periods)} == expected_starts


def test_periods_with_other_addressing_or_drm_do_not_refuse_the_manifest():
    segment_list = """<SegmentList duration="1"><Initialization range="0-9"/>
      <SegmentURL media="a"/><SegmentURL media="b" mediaRange="10-19"/></SegmentList>"""
    templates = (
        '<BaseURL>advert.mp4</BaseURL><SegmentBase indexRange="800-900"/>',
        segment_list,
        "<ContentProtection/>" + NUMBERED_TEMPLATE,
    )
    segments = parse_segments("", "".join(build_period(t, 'duration="PT2S"') for t in templates))
    assert get_file_names(segments) == ["advert.mp4", "a", "b", None]
    assert segments[2].resource.byte_range == range(10, 20)
    assert "DRM" in segments[3].loss_cause


def test_requested_language_falls_back_in_a_period_without_it():
    periods = build_audio_period(("en", ""), ("fr", "")) + build_audio_period(("und", ""), start=2)
    segments = parse_segments("", periods, medium="audio", track="fr")
    assert get_file_names(segments) == ["1-001", "0-001"]
    with pytest.raises(MediaError, match="no audio track 'de'"):
        parse_segments("", periods, medium="audio", track="de")


@pytest.mark.parametrize(
    "description",
    [
        ("nar", ""),
        ("qad", ""),
        ("en", '<Role schemeIdUri="urn:mpeg:dash:role:2011" value="commentary"/>'),
        ("en", '<Accessibility schemeIdUri="urn:mpeg:dash:role:2011" value="description"/>'),
        ("en", '<Accessibility schemeIdUri="urn:tva:metadata:cs:AudioPurposeCS:2007" value="1"/>'),
    ],
)
@pytest.mark.parametrize("track", [None, "en"])
def test_main_audio_is_preferred_to_description(description, track):
    period = build_audio_period(description, ("en", ""))
    assert get_file_names(parse_segments("", period, medium="audio", track=track)) == ["1-001"]


@pytest.mark.parametrize(
    ("attributes", "template", "cause"),
    [
        (LIVE_ATTRIBUTES, "<ContentProtection/>" + NUMBERED_TEMPLATE, "DRM"),
        (LIVE_ATTRIBUTES, '<SegmentTemplate media="a" duration="0"/>', "damaged"),
        ('type="static"', NUMBERED_TEMPLATE, "damaged"),
    ],
)
def test_unsupported_or_invalid_manifest_raises(attributes, template, cause):
    with pytest.raises(MediaError, match=cause):
        parse_segments(attributes, build_period(template))
