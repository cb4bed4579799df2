"""The protocol by which evidence, the archive and concepts receive each step of a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from vcdstream.model.records import Airing
from vcdstream.pipeline import Pipeline, StepResult


@dataclass(frozen=True)
class PipelineStep:
    source: str
    pipeline: Pipeline
    progress: StepResult
    airings: list[Airing]
    """The events stored since the previous step, with their clock times and their log ids."""
    clock: Callable[[float], datetime | None]
    """Maps source seconds to UTC, or to None for a file whose recording time is unknown."""
    is_live: bool
    edition: str = ""
    """Distinguishes the successive recordings that one watched path has held."""


class PipelineObserver(Protocol):
    """Observes one pipeline. Both methods are called on the pipeline's thread."""

    def observe_step(self, step: PipelineStep) -> None: ...

    def close(self) -> None:
        """Finish pending work, because the media has ended."""
