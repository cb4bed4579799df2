import pytest

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.settings.delivery import WebhookReceiver


def test_name_is_optional_and_url_may_contain_an_equals_sign():
    url = "https://example.org/hook?token=hunter2"
    assert WebhookReceiver.from_text(f" billing = {url} ") == ("billing", url)
    assert WebhookReceiver.from_text(url).url == url
    assert WebhookReceiver.from_text(url).name.startswith("example.org-")
    assert "hunter2" not in repr(WebhookReceiver.from_text(url))


def test_default_name_depends_on_the_path_but_not_the_password():
    names = [
        WebhookReceiver.from_text(f"https://{url}").name
        for url in ("me:one@example.org/a", "me:two@example.org/a", "me:one@example.org/b")
    ]
    assert names[0] == names[1] != names[2]


def test_duplicate_webhook_is_one_receiver():
    assert len(load_settings(webhooks=["http://localhost/a"] * 2).receivers) == 1


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ({"webhooks": ["example.org/hunter2"]}, "http://"),
        ({"webhooks": ["ftp://me:hunter2@example.org"]}, "http://"),
        ({"webhooks": ["https://me:hunter2/x@example.org"]}, "%2F"),
        ({"webhooks": ["https:///hunter2"]}, "host"),
        (
            {"webhooks": ["a=http://localhost/hunter1", "a=http://localhost/hunter2"]},
            "both named a",
        ),
        ({"webhook_secret": "hunter2"}, "openssl rand"),
        ({"webhook_secret": "whsec_hunter2A"}, "24 or more bytes"),
    ],
)
def test_invalid_settings_are_rejected_without_echoing_secrets(setting, expected_message):
    with pytest.raises(VcdstreamError, match=expected_message) as exception_info:
        load_settings(**setting)
    assert "hunter" not in str(exception_info.value)
