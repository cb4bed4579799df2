"""The interface of a search method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from vcdstream.media.samples import AudioChunk, SampledFrame
from vcdstream.model.records import Medium
from vcdstream.util.arrays import Array, IndexArrays, Rows

SampleT = TypeVar("SampleT", SampledFrame, AudioChunk)
SampleT_contra = TypeVar("SampleT_contra", SampledFrame, AudioChunk, contravariant=True)


class DescriptorExtractor(Protocol[SampleT_contra]):
    """Converts a stream of samples into rows of descriptors."""

    def add_sample(self, sample: SampleT_contra) -> Rows:
        """Return the rows that `sample` completes."""

    def flush(self) -> Rows:
        """Return the rows that are still pending at the end of the media."""


class Neighbour(NamedTuple):
    """A source interval, from `start` to `end`, whose descriptor is near one of a reference's."""

    reference_index: int
    """The reference's position in the sequence that the index was built from."""
    start: float
    end: float
    reference_time: float
    """The position in the reference, in seconds, that corresponds to `start`."""
    vote: float
    """The strength of the match, in (0, 1]."""
    speed: float = 1.0
    """Seconds of reference per second of source."""
    homography: tuple[float, ...] | None = None
    """A row-major 3x3 matrix from the reference's unit square to the source's."""
    pitch: float | None = None
    """Semitones by which the source is higher than the reference, if the method measures that."""
    is_negative: bool = False
    """Whether the source's luma is the reference's, inverted."""


class SearchMethod(ABC, Generic[SampleT]):
    """Extracts descriptors, indexes those of references, and searches the index. Stateless."""

    name: str
    """The method's name in profiles, and the name of its blob in each reference."""
    medium: Medium
    reference_dtype: np.dtype[Any]
    """The dtype of a reference's rows. Their bytes are stored, so the layout must not change."""
    query_dtype: np.dtype[Any]
    min_votes: float
    """The sum of votes at one time offset that creates a hypothesis."""
    is_expensive: bool = False
    """If true, the method is suspended while a full-screen copy is being tracked."""
    is_wide_only: bool = False
    """If true, the method runs only in the wide search range. References always store its rows."""

    @abstractmethod
    def create_reference_extractor(self) -> DescriptorExtractor[SampleT]:
        """Return a new extractor of `reference_dtype` rows, for one reference."""

    @abstractmethod
    def create_query_extractor(self) -> DescriptorExtractor[SampleT]:
        """Return a new extractor of `query_dtype` rows, for one source."""

    def create_wide_query_extractor(self) -> DescriptorExtractor[SampleT]:
        """Return the same for the wide search range, which may emit rows for disguised copies."""
        return self.create_query_extractor()

    @abstractmethod
    def build_index(self, references: Sequence[Rows]) -> IndexArrays:
        """Index the rows of each reference. There must be at least one row in total."""

    @abstractmethod
    def search_index(self, index: IndexArrays, query: Rows, active_mask: Array) -> list[Neighbour]:
        """Return the neighbours of `query` among the references for which `active_mask` is true."""
