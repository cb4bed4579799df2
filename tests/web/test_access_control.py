import pytest

from tests.factories import make_airing
from vcdstream_daemon.settings import SettingsError, load_settings

TOKEN = "a-token-that-is-long-enough"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
)
def test_another_site_can_neither_read_nor_change(api, store, headers):
    [*_, record] = store.log.write_results("one", [make_airing()], run="run")
    assert api.get("airings", headers=headers).status_code == 403
    change = api.put(f"airings/{record.id}/review", json={"review": "rejected"}, headers=headers)
    assert change.status_code == 403
    assert store.log.get_entry(record.id).review is None


def test_cross_site_navigation_is_allowed_and_framing_is_not(api):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    page = api.get(f"{api.root}/airings", headers=link)
    assert page.is_success
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert api.get("status", headers={"Origin": api.root}).is_success


def test_non_loopback_listener_requires_stored_token_except_for_metrics(serve, data_dir):
    api = serve(listen="0.0.0.0:9464")
    response = api.get("openapi.json", headers={"Authorization": "Bearer"})
    assert response.status_code == 401
    assert api.get(f"{api.root}/metrics", headers={"Host": "monitor.example"}).is_success
    for path in ("/", "/static/main.js", "/api/v1/events", "/metrics/../api/v1/status"):
        assert api.get(api.root + path).status_code == 401
    assert (data_dir / "token").stat().st_mode & 0o777 == 0o600
    bearer = {"Authorization": f"Bearer {(data_dir / 'token').read_text().strip()}"}
    assert serve(listen="0.0.0.0:9464").get("status", headers=bearer).is_success


def test_signing_in_gives_a_cookie_that_is_not_the_token(serve):
    api = serve(token=TOKEN)
    assert "not the token" in api.post(f"{api.root}/login", data={"token": "wrong é"}).text
    assert api.get("status").status_code == 401
    cookie = api.post(f"{api.root}/login", data={"token": f" {TOKEN} "}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    assert api.get("status").is_success


def test_a_short_token_is_refused_without_being_repeated():
    with pytest.raises(SettingsError, match="at least 16") as error:
        load_settings(token="hunter2")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("body", [lambda: bytes(2000), lambda: iter([bytes(900)] * 3)])
def test_an_upload_past_the_limit_is_refused_and_leaves_nothing(serve, data_dir, body):
    assert serve(max_upload_gb=1e-6).put("references/ad", content=body()).status_code == 413
    assert not list(data_dir.glob("uploads/*"))


def test_an_upload_is_refused_below_the_free_space_floor(serve):
    assert serve(disk_floor_gb=1e9).post("checks", content=b"x").status_code == 507
