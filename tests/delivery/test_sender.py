import logging
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from tests.delivery.webhook_server import WebhookServer
from vcdstream_daemon.delivery.sender import DeliveryFailure, WebhookSender
from vcdstream_daemon.delivery.signature import generate_secret
from vcdstream_daemon.settings.webhook_secrets import parse_secrets

SECRET = generate_secret()


def send_example_record(url, secret=SECRET, **options):
    with closing(WebhookSender(url, **options)) as sender:
        return sender.send_record("msg_1", '{"reference": "Café"}'.encode(), parse_secrets(secret))


def test_standardwebhooks_verifies_each_secret_and_no_other():
    second_secret = generate_secret()
    with WebhookServer() as server:
        assert send_example_record(server.url, f"{SECRET} {second_secret}") is None
        request = server.wait_for_request()
    for secret in (SECRET, second_secret):
        assert Webhook(secret).verify(request.body, request.headers) == {"reference": "Café"}
    with pytest.raises(WebhookVerificationError):
        Webhook(generate_secret()).verify(request.body, request.headers)


@pytest.mark.parametrize(
    ("status", "retry_after", "failure"),
    [
        (200, "", None),
        (422, "", DeliveryFailure("HTTP 422 Unprocessable Entity", False)),
        (429, "7", DeliveryFailure("HTTP 429 Too Many Requests", True, 7)),
        (503, "9" * 5000, DeliveryFailure("HTTP 503 Service Unavailable", True, 3600)),
        (
            503,
            "Fri, 31 Dec 1999 23:59:59 GMT",
            DeliveryFailure("HTTP 503 Service Unavailable", True),
        ),
        (410, "", DeliveryFailure("HTTP 410 Gone", True, is_gone=True)),
        (429, "soon", DeliveryFailure("HTTP 429 Too Many Requests", True)),
        (307, "", DeliveryFailure("HTTP 307 Temporary Redirect", True)),
    ],
    ids=range(8),
)
def test_response_status_and_retry_after_determine_the_failure(status, retry_after, failure):
    with WebhookServer(lambda _: status) as server:
        server.reply_headers = {"retry-after": retry_after, "location": "/elsewhere"}
        assert send_example_record(server.url) == failure
        assert server.requests.qsize() == 1


@pytest.mark.parametrize(
    "date",
    ["Sun, 06 Nov 1994 08:51:37 GMT", "Sunday, 06-Nov-94 08:51:37 GMT", "Sun Nov  6 08:51:37 1994"],
)
def test_dated_retry_after_is_relative_to_the_receivers_clock(date, monkeypatch):
    monkeypatch.setattr(
        BaseHTTPRequestHandler, "date_time_string", lambda _: "Sun, 06 Nov 1994 08:49:37 GMT"
    )
    with WebhookServer(lambda _: 503) as server:
        server.reply_headers = {"retry-after": date}
        assert send_example_record(server.url).retry_after_seconds == 120


def test_closed_port_gives_connection_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        failure = send_example_record(f"http://127.0.0.1:{unused.getsockname()[1]}/")
    assert failure == DeliveryFailure("Connection refused", True)


def test_timeout_limits_the_whole_request():
    def send_slow_response():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nx: ")
            while not done.wait(0.02):
                connection.sendall(b"x")

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=send_slow_response, daemon=True)
        thread.start()
        failure = send_example_record(
            f"http://127.0.0.1:{listener.getsockname()[1]}/", timeout_seconds=1
        )
        done.set()
        thread.join(10)
    assert failure == DeliveryFailure("no answer in 1 s", True)


def test_certificates_are_verified(tmp_path, monkeypatch):
    authority = trustme.CA()
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(ssl_context)
    with WebhookServer(ssl_context=ssl_context) as server:
        assert "certificate verify failed" in send_example_record(server.url).reason
        assert server.requests.empty()
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert send_example_record(server.url) is None


def test_authorities_are_those_that_openssl_trusts_by_default(monkeypatch):
    authority = trustme.CA()
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(ssl_context)
    monkeypatch.setattr(
        ssl.SSLContext, "load_default_certs", lambda context, _: authority.configure_trust(context)
    )
    with WebhookServer(ssl_context=ssl_context) as server:
        assert send_example_record(server.url) is None


def test_url_secrets_are_sent_but_not_logged(caplog):
    caplog.set_level(logging.DEBUG)
    with WebhookServer(lambda _: 403) as server:
        failure = send_example_record(
            server.url.replace("//", "//me:hunter2@") + "/hunter3?token=hunter4"
        )
        request = server.wait_for_request()
    assert request.path == "/hook/hunter3?token=hunter4"
    assert request.headers["Authorization"] == "Basic " + b64encode(b"me:hunter2").decode()
    assert "hunter" not in caplog.text + failure.reason
