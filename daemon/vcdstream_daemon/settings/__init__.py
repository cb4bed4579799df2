"""Every setting comes from a flag, a VCDSTREAM_* variable or one TOML file, in that order."""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pydantic_settings
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.settings.bookings import BookingSettings
from vcdstream_daemon.settings.common import CommonSettings
from vcdstream_daemon.settings.concepts import ConceptSettings
from vcdstream_daemon.settings.daemon import DaemonSettings
from vcdstream_daemon.settings.delivery import DeliverySettings
from vcdstream_daemon.settings.evidence import EvidenceSettings
from vcdstream_daemon.settings.lookback import LookbackSettings
from vcdstream_daemon.settings.reports import ReportSettings
from vcdstream_daemon.settings.sources import SourceSettings
from vcdstream_daemon.settings.verdicts import VerdictSettings
from vcdstream_daemon.settings.web import WebSettings

ENV_PREFIX = "VCDSTREAM_"
_DIRECTORY_SETTINGS = {"data_dir", "watch", "references", "recorders"}


class SettingsError(VcdstreamError):
    """A setting is unknown or has an invalid value."""


class Settings(
    BaseSettings,
    CommonSettings,
    SourceSettings,
    VerdictSettings,
    DaemonSettings,
    DeliverySettings,
    WebSettings,
    EvidenceSettings,
    LookbackSettings,
    ConceptSettings,
    BookingSettings,
    ReportSettings,
):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, extra="forbid")

    config: Path | None = None
    """The file that these settings were read from."""

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: Any, *_: Any, **__: Any
    ) -> tuple[Any, ...]:
        """Disable pydantic's merging: `load_settings` merges, to report a bad value's origin."""
        return (init_settings,)


class _EnvironmentSource(EnvSettingsSource):
    """Accepts a list as space-separated words, as well as in JSON."""

    def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
        if value.lstrip().startswith(("[", "{")):
            return super().decode_complex_value(field_name, field, value)
        return value.split()


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Merge flags, variables and the file. A flag that is None or empty is ignored."""
    if config is None and (config_variable := os.environ.get(f"{ENV_PREFIX}CONFIG")):
        config = Path(config_variable)
    config = config and config.expanduser().absolute()
    given_flags = {name: value for name, value in flags.items() if value not in (None, [], ())}
    try:
        variables = _EnvironmentSource(Settings)()
    except pydantic_settings.SettingsError as error:
        raise SettingsError(f"a {ENV_PREFIX}* variable contains invalid JSON: {error}") from None
    values = (_read_config_file(config) if config else {}) | variables | given_flags
    values["config"] = config

    def get_origin(name: str) -> str:
        if name in given_flags:
            return "--" + name.replace("_", "-")
        return ENV_PREFIX + name.upper() if name in variables else f"{config}: {name}"

    def format_error(problem: ErrorDetails) -> str:
        text = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return text
        name, *nested_keys = map(str, problem["loc"])
        if problem["type"] == "extra_forbidden":
            suggestions = [] if nested_keys else get_close_matches(name, Settings.model_fields, 1)
            text = "unknown setting" + (f" (did you mean {suggestions[0]}?)" if suggestions else "")
        return f"{'.'.join([get_origin(name), *nested_keys])}: {text}"

    try:
        return Settings(**values)
    except ValidationError as error:
        raise SettingsError("; ".join(map(format_error, error.errors()))) from None


def _read_config_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: save this file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None
    values = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(values) < len(table):
        raise SettingsError(f"{path}: one setting is given twice, in different spellings")
    if private_names := [name for name in values if name.startswith("_")]:  # Options of pydantic.
        raise SettingsError(f"{path}: {private_names[0]}: unknown setting")
    return values | {
        name: _resolve_relative_paths(path, values[name])
        for name in values.keys() & _DIRECTORY_SETTINGS
    }


def _resolve_relative_paths(path: Path, value: Any) -> Any:
    """Resolve the directories in `value` against the file `path`, not the working directory."""
    if isinstance(value, list):
        return [_resolve_relative_paths(path, item) for item in value]
    if isinstance(value, dict):
        return {name: _resolve_relative_paths(path, item) for name, item in value.items()}
    return str(path.parent / Path(value).expanduser()) if isinstance(value, str) else value
