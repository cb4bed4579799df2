"""Maps the names in a scan, such as `feeds/monday.mp4`, to those in the truth: `monday`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PureWindowsPath

from vcdstream.util.errors import VcdstreamError

_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


def resolve_names(names: Iterable[str], known_names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to the matching one of `known_names`. Unmatched names are omitted.

    Either name may lack the other's parent directories or its extension, or differ in letter case.
    """
    names, known_names = set(names), set(known_names)
    exact_matches = {name: name for name in names & known_names}
    known_by_stem = defaultdict(list)
    for name in sorted(known_names - names):
        known_by_stem[_get_stem(name)].append(name)
    names_by_match = defaultdict(list)
    for name in sorted(names - known_names):
        if match := _find_best_match(name, known_by_stem[_get_stem(name)]):
            names_by_match[match].append(name)
    return exact_matches | {
        _find_best_match(match, group): match for match, group in names_by_match.items()
    }


def _split_path(name: str) -> tuple[str, ...]:
    """Return the normalised path components, last first. Both `/` and `\\` are separators."""
    return PureWindowsPath(unicodedata.normalize("NFC", name).casefold()).parts[::-1] or ("",)


def _get_stem(name: str) -> str:
    return _split_path(name)[0].partition(".")[0]


def _score_similarity(first: str, second: str) -> int:
    """Return 0 if the names differ. Shared directories and an equal extension add to the score."""
    first_name, *first_parents = _split_path(first)
    second_name, *second_parents = _split_path(second)
    first_base, second_base = _EXTENSION.sub("", first_name), _EXTENSION.sub("", second_name)
    is_same_file = first_name in (second_name, second_base) or second_name == first_base
    if not is_same_file or any(x != y for x, y in zip(first_parents, second_parents, strict=False)):
        return 0
    return 1 + (first_name == second_name) + 2 * min(len(first_parents), len(second_parents))


def _find_best_match(name: str, candidates: list[str]) -> str:
    """Return the candidate most similar to `name`, or "" if none matches. A tie is an error."""
    similarities = {candidate: _score_similarity(name, candidate) for candidate in candidates}
    max_similarity = max(similarities.values(), default=0)
    best = [candidate for candidate in candidates if similarities[candidate] == max_similarity > 0]
    if len(best) > 1:
        raise VcdstreamError(
            f"{name!r} could be {best[0]!r} or {best[1]!r}: use the full name from the detections"
        )
    return best[0] if best else ""
