import pytest

from vcdstream.evaluation.name_resolver import resolve_names
from vcdstream.util.errors import VcdstreamError


@pytest.mark.parametrize(
    ("name", "known_names", "expected"),
    [
        ("/data/feeds/monday.mp4", ["monday", "tuesday"], "monday"),
        ("/data/feeds/monday.mp4", ["monday.ts", "monday.mp4"], "monday.mp4"),
        ("/data/one/monday.mp4", ["two/monday", "one\\monday"], "one\\monday"),
        ("2027.03.01.ts", ["2027.03.01", "2027.03.02"], "2027.03.01"),
        ("spot", ["masters/spot.mov"], "masters/spot.mov"),
        ("CAF\u00c9", ["Cafe\u0301.MOV"], "Cafe\u0301.MOV"),
        ("spot.2", ["spot"], None),
        ("monday.mp4", ["monday.ts"], None),
        ("one/monday", ["two/monday"], None),
    ],
)
def test_resolve_names_allows_omitted_directories_and_extensions(name, known_names, expected):
    assert resolve_names([name], known_names).get(name) == expected


def test_exact_match_excludes_partial_matches():
    assert resolve_names(["spot", "old/spot"], ["spot"]) == {"spot": "spot"}


@pytest.mark.parametrize("arguments", [(["a/x.ts", "b/x.ts"], ["x"]), (["x"], ["a/x", "b/x"])])
def test_resolve_names_rejects_ambiguous_name(arguments):
    with pytest.raises(VcdstreamError, match="'x' could be 'a/x"):
        resolve_names(*arguments)
