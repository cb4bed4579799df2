import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest

import vcdstream
from tests.footage import encode_cached, make_clip_file, make_feed_file
from vcdstream import Library, LibraryError, MediaError
from vcdstream.fingerprint import fingerprint_file
from vcdstream.library import DuplicateReferenceError
from vcdstream.media.synthetic import generate_black_clip, generate_clip


def test_adding_the_same_file_again_only_updates_metadata():
    library, path = Library(), make_clip_file(1, 3)
    assert library.add(path, "a", metadata={"brand": "Acme"}).outcome == "added"
    generation = library.reference_store.get_generation()
    assert library.add(path, "a").outcome == "unchanged"
    assert library.reference_store.get_generation() == generation
    assert library.add(path, "a", metadata={"brand": "Apex"}).outcome == "updated"
    assert [airing.metadata for airing in vcdstream.scan(path, library)] == [{"brand": "Apex"}]


def test_different_file_with_existing_id_requires_replace():
    library, old_path, new_path = Library(), make_clip_file(1, 3), make_clip_file(2, 3)
    library.add(old_path, "a")
    with pytest.raises(LibraryError, match="--replace"):
        library.add(new_path, "a")
    assert library.add(new_path, "a", replace=True).outcome == "replaced"
    assert not list(vcdstream.scan(old_path, library))
    assert [airing.reference for airing in vcdstream.scan(new_path, library)] == ["a"]


@pytest.mark.parametrize(("suffix", "other_suffix"), [(".mp4", ".ts"), (".wav", ".mp3")])
def test_duplicate_is_refused_with_the_id_of_the_existing_reference(suffix, other_suffix):
    library = Library()
    library.add(make_clip_file(1, 3, suffix), "a")
    assert library.add(make_clip_file(2, 3, suffix), "b").twins == ()
    for duplicate_suffix in (suffix, other_suffix):
        with pytest.raises(DuplicateReferenceError, match="same clip as the reference 'a'"):
            library.add(make_clip_file(1, 3, duplicate_suffix), "c")
    assert [reference.id for reference in library.list_references()] == ["a", "b"]


def test_without_detail_only_a_clip_that_matches_throughout_is_a_twin(monkeypatch):
    monkeypatch.setattr("vcdstream.fingerprint.MAX_DETAIL_SECONDS", 0)
    library = Library()
    library.add(make_clip_file(1, 3), "a")
    assert library.add(make_clip_file(1, 3, ".ts"), "b").twins == ("a",)
    dubbed = generate_clip(1, 3).replace_audio(generate_clip(2))
    assert library.add(encode_cached(dubbed), "c").twins == ()


def test_other_versions_are_added_without_a_warning():
    def draw_price(price):
        def edit_frame(frame):
            frame = cv2.rectangle(frame.copy(), (110, 70), (210, 110), (0, 0, 0), -1)
            return cv2.putText(frame, price, (120, 100), cv2.FONT_HERSHEY_DUPLEX, 1, (255,) * 3, 2)

        return generate_clip(1, 3).map_frames(edit_frame)

    library = Library()
    versions = (
        draw_price("199"),
        draw_price("149"),
        draw_price("199").replace_audio(generate_clip(2)),
    )
    for index, version in enumerate(versions):
        assert library.add(encode_cached(version), str(index))[1:] == ("added", (), ())


def test_only_one_of_concurrently_added_duplicates_is_stored(store):
    library, path = Library(store.shelf), make_clip_file(1, 3, ".wav")
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(library.add, path, id) for id in "abcd"]
    assert sum(isinstance(future.exception(), DuplicateReferenceError) for future in futures) == 3
    assert store.shelf.count_references() == 1


@pytest.mark.parametrize(
    ("clip", "expected_warning"),
    [
        (generate_clip(1, 3).mute_audio(), "its audio is silence"),
        (generate_black_clip(3).replace_audio(generate_clip(1)), "its video is blank"),
    ],
    ids=["audio", "video"],
)
def test_unusable_medium_is_reported(clip, expected_warning):
    [warning] = Library().add(encode_cached(clip)).warnings
    assert warning.startswith(expected_warning)


def test_undecodable_stream_is_reported(tmp_path):
    data = make_clip_file(1, 3, ".mkv").read_bytes()
    (path := tmp_path / "unknown.mkv").write_bytes(
        data.replace(b"V_MPEG4/ISO/AVC", b"V_UNKNOWN/CODEC")
    )
    [warning] = Library().add(path).warnings
    assert warning.startswith("its video could not be decoded")


@pytest.mark.parametrize("metadata", [{"owner_id": 5}, {5: "a"}, {"a": None}, {"a": "\udc80"}, "a"])
def test_metadata_that_is_not_text_is_rejected(metadata):
    library, path = Library(), make_clip_file(1, 3, ".wav")
    with pytest.raises(LibraryError, match="invalid metadata"):
        library.add(path, "a", metadata=metadata)
    library.add(path, "a")
    with pytest.raises(LibraryError, match="invalid metadata"):
        library.set_metadata("a", metadata)


def test_file_that_changes_while_it_is_read_is_rejected(tmp_path, monkeypatch):
    def swap_and_fingerprint(*arguments):
        shutil.copyfile(make_clip_file(2, 3, ".wav"), path)
        return fingerprint_file(*arguments)

    path = shutil.copyfile(make_clip_file(1, 3, ".wav"), tmp_path / "a.wav")
    monkeypatch.setattr("vcdstream.fingerprint.fingerprint_file", swap_and_fingerprint)
    with pytest.raises(MediaError, match="changed while"):
        Library().add(path)


def test_cut_adds_only_the_selected_interval():
    library, recording = Library(), make_feed_file(3, generate_clip(2, 5), suffix=".ts")
    assert library.add(recording, "a", cut=(3, 7)).reference.seconds == pytest.approx(4, abs=0.05)
    [airing] = vcdstream.scan(recording, library)
    assert (airing.extent, *airing.source_span) == pytest.approx(("full", 3, 7), abs=0.1)


@pytest.mark.parametrize("cut", [(-1, None), (2, 2), (2, 1)])
def test_invalid_cut_is_rejected(cut):
    with pytest.raises(LibraryError, match=f"invalid cut: start={cut[0]}, end={cut[1]}"):
        Library().add(make_clip_file(1, 3), cut=cut)


def test_missing_methods_are_reported_and_can_be_added():
    library, path = Library(), make_clip_file(1, 3)
    version = library.add(path, "a", profile="chunks").reference.version
    with pytest.raises(LibraryError, match="lack the method keypoints"):
        list(vcdstream.scan(path, library))
    assert library.add(path, "a").outcome == "updated"
    assert [airing.reference_version for airing in vcdstream.scan(path, library)] == [version]


@pytest.mark.parametrize(
    ("clip", "reason"),
    [(generate_clip(1, 1), "too short"), (generate_black_clip(3), "no detectable content")],
    ids=["short", "blank"],
)
def test_undetectable_clip_is_rejected(clip, reason):
    path = encode_cached(clip)
    with pytest.raises(MediaError, match=reason) as raised:
        Library().add(path)
    assert raised.value.location == str(path)


@pytest.mark.parametrize("id", ["", "  ", "a\nb", "x" * 256])
def test_invalid_id_is_rejected(id):
    with pytest.raises(LibraryError, match="invalid id"):
        Library().add(make_clip_file(1, 3), id)


def test_ids_are_unicode_normalised(tmp_path):
    library = Library()
    library.add(shutil.copy(make_clip_file(1, 3), tmp_path / "cafe\u0301.mp4"))
    library.set_metadata("cafe\u0301", {"brand": "Acme"})
    library.remove_reference("caf\u00e9")
    assert library.list_references() == []


def test_excluded_span_is_clipped_to_the_reference_and_must_start_within_it():
    library = Library()
    library.add(make_clip_file(1, 3), "a")
    reference = library.set_excluded_spans("a", [(2, float("inf"))])
    assert reference.excluded == ((2, library.reference("a").seconds),)
    with pytest.raises(LibraryError, match="invalid excluded interval for reference 'a': start=5"):
        library.set_excluded_spans("a", [(5, 6)])
