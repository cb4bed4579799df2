import random
import string
from urllib.parse import quote

import pytest

from vcdstream.util.redaction import redact_urls


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rtsp://ann:pw@tv:554/cam", "rtsp://tv:554"),
        ("redis://:p@ss/word@db/0", "redis://***"),
        ("failed: 'https://tv/a.m3u8?token=abc&e=1'.", "failed: 'https://tv'."),
        ("srt://tv:9000?streamid=#!::r=a,s=pw&passphrase=pw", "srt://tv:9000"),
        ("http://tv/a?user=ann@tv&password=pw", "http://***"),
        ("rtsp://ann:pass word@tv", "rtsp://*** word@tv"),
        ("http://tv/movie/ann/pw/1.mp4", "http://tv"),
        (
            "[http://tv/a] http://[::1]:80/a http://[::1]",
            "[http://tv] http://[::1]:80 http://[::1]",
        ),
        ("a=http://u:p@a/ b=http://u:p@b/", "a=http://a b=http://b"),
        ("udp://@239.1.2.3:5000", "udp://239.1.2.3:5000"),
        ("unix://:pw@/run/redis.sock?password=pw", "unix:///run/redis.sock"),
        ("http://tv/news/index.m3u8: refused", "http://tv: refused"),
        ("ann@tv has /films/a?b=c", "ann@tv has /films/a?b=c"),
    ],
)
def test_redact_urls_hides_credentials_and_is_idempotent(text, expected):
    assert redact_urls(text) == expected
    assert redact_urls(expected) == expected


@pytest.mark.parametrize("seed", range(5))
def test_password_with_random_punctuation_is_redacted(seed):
    rng = random.Random(seed)
    for _ in range(200):
        noise = "".join(rng.choices(string.punctuation + "ab", k=4))
        raw, escaped = f"SECRET{noise}SECRET", f"SECRET{quote(noise, safe='')}SECRET"
        assert "SECRET" not in redact_urls(f"Error('rtsp://ann:{raw}@tv/cam?key={escaped}')")


def test_random_path_token_is_redacted():
    rng = random.Random(1)
    for _ in range(500):
        token = "".join(rng.choices(string.ascii_letters + string.digits + "-_", k=22))
        assert redact_urls(f"https://tv/{token}/live.m3u8") == "https://tv"
