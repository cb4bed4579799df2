import shutil
import time
import zoneinfo
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from vcdstream.util.errors import VcdstreamError
from vcdstream.util.system_zone import get_system_zone


@pytest.fixture
def set_tz(monkeypatch):
    yield lambda value: monkeypatch.setenv("TZ", value)
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    "rule",
    [
        "CET-1CEST,M3.5.0,M10.5.0/3",
        "EST5EDT,M3.2.0,M11.1.0",
        "AEST-10AEDT,M10.1.0,M4.1.0/3",
        "IST-5:30",
        "<-03>3",
        "UTC0",
        "",
    ],
)
def test_posix_rule_gives_a_named_zone_with_the_same_offsets(set_tz, rule):
    set_tz(rule)
    zone = zoneinfo.ZoneInfo(get_system_zone().key)
    for hours in range(-8000, 8000, 7):
        instant = datetime.now(UTC) + timedelta(hours=hours)
        assert instant.astimezone(zone).utcoffset() == instant.astimezone().utcoffset()


@pytest.mark.parametrize("name", ["Europe/Berlin", "Asia/Kolkata", "UTC"])
def test_copied_zone_file_gives_its_name(set_tz, tmp_path, name):
    paths = [path for root in zoneinfo.TZPATH if (path := Path(root, name)).exists()]
    if not paths:
        pytest.skip("needs the system's time zone database")
    set_tz(f":{shutil.copy(paths[0], tmp_path / 'localtime')}")
    assert get_system_zone().key == name


def test_rule_of_no_named_zone_is_an_error(set_tz):
    set_tz("XYZ-5:17")
    with pytest.raises(VcdstreamError, match=r"XYZ-5:17: set `timezone`"):
        get_system_zone()
