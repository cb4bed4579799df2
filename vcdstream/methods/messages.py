"""The wire format between a pipeline and a searcher: descriptors in, neighbours out."""

from collections.abc import Mapping, Sequence

import msgpack
import numpy as np

from vcdstream.methods.base import Neighbour
from vcdstream.methods.profiles import get_method
from vcdstream.util.arrays import Rows

VersionedNeighbours = Sequence[tuple[str, Neighbour]]
"""Pairs of a reference's version and a neighbour in that reference."""


def encode_search_request(queries: Mapping[str, Rows]) -> bytes:
    """Serialise the query rows of each method, keyed by method name."""
    return bytes(msgpack.packb({name: rows.tobytes() for name, rows in queries.items()}))


def decode_search_request(request: bytes) -> dict[str, Rows]:
    return {
        name: np.frombuffer(rows, get_method(name).query_dtype)
        for name, rows in msgpack.unpackb(request).items()
    }


def encode_search_response(generation: int, results: Mapping[str, VersionedNeighbours]) -> bytes:
    return bytes(msgpack.packb([generation, results], default=lambda scalar: scalar.item()))


def decode_search_response(response: bytes) -> tuple[int, dict[str, VersionedNeighbours]]:
    """Return the generation of the library that was searched, and the neighbours by method name."""
    generation, results = msgpack.unpackb(response, use_list=False)
    return generation, {
        name: [(version, Neighbour(*fields)) for version, fields in neighbours]
        for name, neighbours in results.items()
    }
