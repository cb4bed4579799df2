import subprocess
import sys

import pytest

import vcdstream
from tests.descriptors.test_views import simulate_camcorder
from tests.footage import encode_cached, make_feed_file
from vcdstream.media.synthetic import generate_clip
from vcdstream.methods.base import SearchMethod
from vcdstream.methods.profiles import METHOD_FACTORIES, get_method, parse_profile
from vcdstream.model.records import Span
from vcdstream.util.errors import LibraryError, VcdstreamError

ADVERT = generate_clip(1, 12)


@pytest.fixture(scope="module")
def library():
    library = vcdstream.Library()
    library.add(encode_cached(ADVERT), "advert", profile="chunks,pvcd,pvcd-colour,ibm")
    return library


def find_best_airing(library, copy, spec):
    airings = vcdstream.scan(make_feed_file(3, copy, 3), library, spec)
    return max(airings, key=lambda airing: airing.score)


@pytest.mark.parametrize("name", METHOD_FACTORIES)
def test_registered_factory_resolves_to_method_of_that_name(name):
    method = get_method(name)
    assert isinstance(method, SearchMethod)
    assert method.name == name


@pytest.mark.parametrize("spec", ["pvcd", "ibm", "pvcd-colour", *parse_profile("ibm").method_names])
def test_each_method_and_published_system_finds_a_copy(library, spec):
    airing = find_best_airing(library, ADVERT, spec)
    assert airing.source_span.get_overlap(Span(3, 15)) > 9
    assert airing.source_start - airing.reference_start == pytest.approx(3, abs=0.7)
    assert 0 < airing.score <= 1


@pytest.mark.parametrize(
    ("spec", "copy"),
    [
        ("chunks", generate_clip(9, 12).overlay_inset(ADVERT)),
        ("pvcd", generate_clip(9, 12).overlay_inset(ADVERT)),
        ("pvcd", ADVERT.map_frames(simulate_camcorder)),
    ],
)
def test_views_find_inset_and_camcorder_copies(library, spec, copy):
    airing = find_best_airing(library, copy, spec)
    assert airing.source_start - airing.reference_start == pytest.approx(3, abs=0.7)
    assert airing.coverage > 0.5


def test_only_a_published_system_on_its_own_is_unverified():
    specs = ["pvcd", " IBM", "default", "pvcd-grey", "siftogram", "pvcd,ibm", "ibm,chunks"]
    assert [spec for spec in specs if not parse_profile(spec).verified] == ["pvcd", " IBM"]


def test_unknown_method_error_lists_valid_names():
    with pytest.raises(VcdstreamError, match=r"'sift'.*siftogram"):
        parse_profile("sift")


def test_missing_method_is_reported_and_can_be_added():
    library, path = vcdstream.Library(), encode_cached(generate_clip(1, 4))
    library.add(path, profile="chunks")
    with pytest.raises(LibraryError, match="pvcd-grey"):
        list(vcdstream.scan(path, library, "pvcd"))
    assert library.add(path, profile="pvcd").reference.methods == ("chunks", "pvcd-grey")


def test_unused_methods_are_not_imported():
    code = (
        "import sys, vcdstream.pipeline; from vcdstream.methods.profiles import DEFAULT_PROFILE; "
        "DEFAULT_PROFILE.methods; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "vcdstream.methods.chunks" in modules
    unused_modules = {f"vcdstream.methods.{name}" for name in ("pvcd", "frames", "activity")}
    assert unused_modules.isdisjoint(modules)


@pytest.mark.parametrize(
    ("spec", "default_range", "expected"),
    [
        ("default", "wide", True),
        ("default", "broadcast", False),
        ("wide", "broadcast", True),
        ("default, Broadcast", "wide", False),
    ],
)
def test_search_range_in_spec_overrides_default_range(spec, default_range, expected):
    profile = parse_profile(spec, default_range)
    assert profile.is_wide_range is expected
    assert profile.method_names == parse_profile("default").method_names


def test_two_search_ranges_are_rejected():
    with pytest.raises(VcdstreamError, match="two search ranges"):
        parse_profile("wide,broadcast")
