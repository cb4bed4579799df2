"""Sources from the settings, from M3U playlists, and from `vcdstream sources`."""

import re

import pytest

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.ingest.live.channel_list import read_channel_list
from vcdstream_daemon.ingest.live.source_registry import SourceRegistry
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.settings.sources import IptvPlaylist, Source

M3U_TEXT = """#EXTM3U url-tvg="http://127.0.0.1/guide"
#EXTINF:-1 tvg-id="one.example" group-title="News, world",Télé  One, HD
#EXTVLCOPT:http-user-agent=Player/1
http://127.0.0.1/one.m3u8

#extinf:0,Two
udp://@239.1.2.3:5000
#EXTINF:-1 tvg-name="Three",
http://127.0.0.1/three|Referer=our%20page
"""
CHANNELS = [
    Source(
        name="Télé One, HD", url="http://127.0.0.1/one.m3u8", headers={"User-Agent": "Player/1"}
    ),
    Source(name="Two", url="udp://@239.1.2.3:5000"),
    Source(name="Three", url="http://127.0.0.1/three", headers={"Referer": "our page"}),
]


@pytest.mark.parametrize(
    ("text", "name", "url"),
    [
        ("five=rtsp://tv/a?b=c", "five", "rtsp://tv/a?b=c"),
        (" Radio 5 = HTTP://tv/a b ", "Radio 5", "http://tv/a%20b"),
        ("http://tv/a?next=http://b", "tv-398151", "http://tv/a?next=http://b"),
        ("rtsp://ann:s3cret@tv:554/cam/", "tv:554-2ab891", "rtsp://ann:s3cret@tv:554/cam/"),
        ("udp://@239.1.2.3:5000", "239.1.2.3:5000", "udp://@239.1.2.3:5000"),
    ],
)
def test_source_is_parsed_from_text(text, name, url):
    source = Source.from_text(text)
    assert (source.name, source.url) == (name, url)
    assert "s3cret" not in repr(source)


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        ("s3cret.ts", {}, "vcdstream scan"),
        ("file:///s3cret", {}, "starts with one of"),
        ("rtsp://ann:s3cret/1@tv/cam", {}, "%2F"),
        ("udp://s3cret", {}, "needs a port"),
        ("http://tv", {"headers": {"A": "s3cret\r\nB: c"}}, "one line"),
        ("http://tv", {"variant": "s3cret"}, "variant"),
    ],
)
def test_invalid_source_is_rejected_without_echoing_secrets(text, options, expected_message):
    with pytest.raises(VcdstreamError, match=expected_message) as exception_info:
        Source.from_text(text, **options)
    assert "s3cret" not in str(exception_info.value)


def test_duplicate_source_name_is_rejected():
    with pytest.raises(VcdstreamError, match="both named tv-"):
        load_settings(sources=["http://tv/live?channel=1", "http://tv/live?channel=2"])


@pytest.mark.parametrize("content", [M3U_TEXT, "\ufeff" + M3U_TEXT.replace("\n", " \r\n")])
def test_read_channel_list_accepts_bom_and_crlf(tmp_path, content):
    (tmp_path / "tv.m3u").write_bytes(content.encode())
    assert read_channel_list(IptvPlaylist(location=str(tmp_path / "tv.m3u"))) == CHANNELS
    selection = IptvPlaylist(location=str(tmp_path / "tv.m3u"), channels=["TWO", "one.example"])
    assert read_channel_list(selection) == [CHANNELS[1], CHANNELS[0]]


@pytest.mark.parametrize(
    ("content", "channels", "expected_message"),
    [
        (M3U_TEXT.encode(), ["Tree"], r"no channel 'Tree' \(close: Three"),
        (M3U_TEXT.encode("utf-16"), [], "save it as UTF-8"),
        (M3U_TEXT.encode() + b"film.mp4", [], "line 10: a live source"),
        (M3U_TEXT.encode() * 100, [], "300 channels: name those"),
        (b"#EXTM3U\n#EXT-X-VERSION:3", [], "one HLS stream"),
        (b"", [], "no channel"),
    ],
    ids=["misspelt", "utf-16", "file", "long", "hls", "empty"],
)
def test_invalid_channel_list_is_rejected_with_its_reason(
    tmp_path, content, channels, expected_message
):
    (tmp_path / "tv.m3u").write_bytes(content)
    with pytest.raises(VcdstreamError, match=expected_message):
        read_channel_list(IptvPlaylist(location=str(tmp_path / "tv.m3u"), channels=channels))


def test_channel_selection_normalizes_unicode(tmp_path):
    (tmp_path / "tv.m3u").write_text("#EXTINF:-1,Te\u0301le\u0301 Un\nudp://239.1.2.3:5000")
    [source] = read_channel_list(
        IptvPlaylist(location=str(tmp_path / "tv.m3u"), channels=["télé\xa0un"])
    )
    assert source.url == "udp://239.1.2.3:5000"


def test_cached_channel_list_is_used_when_the_download_fails(store, server):
    settings = load_settings(playlists=[f"{server.url}/tv?password=s3cret"])
    with pytest.raises(VcdstreamError, match=f"^{server.url}: the server answered 404"):
        SourceRegistry(settings, store)
    for server.responses["/tv"] in (M3U_TEXT.encode(), 500):
        assert list(SourceRegistry(settings, store).get_all_sources().values()) == CHANNELS


def test_sources_command_adds_imports_changes_lists_and_removes(cli, redis_url, store, tmp_path):
    def run_sources_command(*args, **options):
        return cli(
            "--redis-url", redis_url, "--config", tmp_path / "c.toml", "sources", *args, **options
        )

    (tmp_path / "c.toml").write_text('sources = ["fixed=udp://127.0.0.1:5000"]')
    (tmp_path / "tv.m3u").write_text(M3U_TEXT)
    source_line = "cam=rtsp://ann:s3cret@127.0.0.1/cam\r\n"
    assert (
        run_sources_command(
            "add", "-", "--track", "2", "--header", "Cookie: s3cret", input=source_line
        ).stdout
        == "added cam\n"
    )
    assert (
        "another source is named cam" in run_sources_command("add", "cam=http://127.0.0.1/b").stderr
    )
    assert run_sources_command("import", tmp_path / "tv.m3u", "two").stdout == "added Two\n"
    assert run_sources_command("change", "cam", "--track", "", "--variant", 720).returncode == 0
    assert "comes from the settings" in run_sources_command("remove", "Two", "fixed").stderr
    list_result = run_sources_command("list", "--json")
    assert [
        (record["name"], record["from"], record["track"], record["variant"])
        for record in list_result.records
    ] == [
        ("Two", "store", None, None),
        ("cam", "store", None, 720),
        ("fixed", "settings", None, None),
    ]
    assert "s3cret" not in list_result.stdout + run_sources_command().stdout
    assert run_sources_command("remove", "Two").stdout == "removed Two\n"
    [stored_source] = SourceRegistry(load_settings(), store).get_all_sources().values()
    assert (stored_source.url, stored_source.headers) == (
        source_line.strip()[4:],
        {"Cookie": "s3cret"},
    )


def test_default_name_hides_the_path_and_survives_a_new_password():
    names = [
        Source.from_text(f"http://tv/{path}").name
        for path in ("live/ann/s3cret/1.ts", "live/ann/other/1.ts?a=b", "movie/ann/s3cret/2.ts")
    ]
    assert names[0] == names[1] != names[2]
    assert all(re.fullmatch("tv-[0-9a-f]{6}", name) for name in names)


def test_automatically_named_source_keeps_the_name_of_its_history(store):
    store.coverage.record_gap_cause("tv/s3cret/live.m3u8", 1.0, "down")
    old_url, new_url = "http://ann:pw@tv/s3cret/live.m3u8?e=1", "http://tv/other/live.m3u8"
    registry = SourceRegistry(load_settings(sources=[old_url, new_url, f"named={old_url}"]), store)
    assert list(registry.get_all_sources()) == [
        "tv/s3cret/live.m3u8",
        Source.from_text(new_url).name,
        "named",
    ]
    assert registry.get_public_names() == {"tv/s3cret/live.m3u8": Source.from_text(old_url).name}


def test_source_cannot_take_the_name_of_a_recorder(cli, redis_url, store, tmp_path):
    (tmp_path / "c.toml").write_text('recorders = { five = "five" }')
    options = "--redis-url", redis_url, "--config", tmp_path / "c.toml"
    result = cli(*options, "sources", "add", "five=udp://127.0.0.1:5000")
    assert result.returncode
    assert "a recorder is named five" in result.stderr
    registry = SourceRegistry(load_settings(tmp_path / "c.toml"), store)
    assert not registry.get_stored_sources()
    registry.put_sources(Source.from_text("five=udp://127.0.0.1:5000"))
    assert not registry.get_all_sources()
