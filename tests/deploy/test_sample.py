"""The sample configuration is the reference of the settings, so the two must not drift."""

import re
import tomllib

from tests.deploy.programs import DEPLOY
from vcdstream_daemon.app.planner import RELOADABLE_SETTINGS
from vcdstream_daemon.app.services import SERVICES
from vcdstream_daemon.settings import Settings, load_settings

SAMPLE = DEPLOY / "vcdstream.toml"
WITH_EXAMPLES = re.sub(r"(?m)^# (\w+ = |  |\])", r"\1", SAMPLE.read_text())


def test_sample_equals_the_defaults():
    assert load_settings(SAMPLE).model_copy(update={"config": None}) == load_settings()


def test_sample_names_every_setting():
    assert set(tomllib.loads(WITH_EXAMPLES)) == set(Settings.model_fields) - {"config"}


def test_sample_examples_are_accepted(tmp_path):
    (tmp_path / "examples.toml").write_text(WITH_EXAMPLES)
    settings = load_settings(tmp_path / "examples.toml")
    assert [source.name for source in settings.sources] == ["tv", "news", "web"]


def test_sample_marks_the_settings_that_reload():
    marked = re.findall(r"\(reloads\)\n(\w+) = ", WITH_EXAMPLES)
    assert set(marked) == RELOADABLE_SETTINGS.union(
        *(service.reloadable_settings for service in SERVICES)
    )
