from datetime import time

import pytest

from vcdstream_daemon.settings import SettingsError, load_settings


@pytest.fixture
def config(tmp_path):
    return tmp_path / "vcdstream.toml"


def test_precedence_is_flag_then_variable_then_file(config, monkeypatch):
    config.write_text('profile = "file"\ntimezone = "Asia/Tokyo"\nday_start = "06:00"')
    monkeypatch.setenv("VCDSTREAM_CONFIG", str(config))
    monkeypatch.setenv("VCDSTREAM_PROFILE", "variable")
    monkeypatch.setenv("VCDSTREAM_TIMEZONE", "utc")
    settings = load_settings(profile="flag", timezone=None)
    assert (settings.profile, settings.timezone, settings.day_start) == ("flag", "UTC", time(6))


def test_file_with_bom_crlf_and_relative_directory_loads(config):
    config.write_bytes(b'\xef\xbb\xbfData-Dir = "here"\r\n\r\nDAY_START = 06:00:00\r\n')
    settings = load_settings(config)
    assert (settings.data_dir, settings.day_start) == (config.parent / "here", time(6))


def test_watch_directories_are_relative_to_the_file(config):
    config.write_text('watch = ["in"]\nrecorders = {one = "/tapes"}')
    settings = load_settings(config)
    assert (settings.watch, str(settings.recorders["one"])) == ([config.parent / "in"], "/tapes")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('timezon = "UTC"', r"timezon: unknown setting \(did you mean timezone\?\)"),
        ('timezone = "Mars"', "toml: timezone: unknown time zone 'Mars'"),
        ('day_start = "25:00"', "day_start: invalid time of day '25:00'"),
        ('redis_url = "redis://me:se/cret@host"', "redis_url: should be like redis://HOST"),
        ("profile = default", "not valid TOML.*line 1"),
        ('_env_file = "other"', "_env_file: unknown setting"),
    ],
)
def test_invalid_file_error_names_the_setting(config, text, message):
    config.write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_settings(config)


def test_source_keys_and_whitespace_are_normalized(config):
    config.write_text('[[Sources]]\nName = "Channel\xa05\u200c"\nURL = "udp://239.1.2.3:5000"')
    [source] = load_settings(config).sources
    assert (source.name, source.url) == ("Channel 5\u200c", "udp://239.1.2.3:5000")


def test_invalid_value_error_names_its_variable_or_flag(monkeypatch):
    monkeypatch.setenv("VCDSTREAM_DAY_START", "dawn")
    with pytest.raises(SettingsError, match=r"--timezone: unknown.*; VCDSTREAM_DAY_START: invalid"):
        load_settings(timezone="Mars")
