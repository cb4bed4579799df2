import pytest

from vcdstream.util.ignored_paths import is_ignored_name, is_sidecar_name


@pytest.mark.parametrize(
    "name",
    [
        *(".git", "._ad.mp4", ".a.mp4.Xb3kQ1"),
        *("Thumbs.db", "desktop.ini", "$RECYCLE.BIN", "__MACOSX", "@eaDir", "#recycle"),
        *("lost+found", "~$a.mp4", "a.mp4~", "#a.mp4#"),
        *("a.mp4.part", "A.TS.TMP", "a.crdownload", "a.mp4.filepart", "a.mkv.!qB"),
    ],
)
def test_hidden_system_and_temporary_names_are_ignored(name):
    assert is_ignored_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "a.mp4",
        "partner.ts",
        "download",
        "a.part.mp4",
        "#1 hit.mp4",
        "#news",
        "~ best of ~.mp4",
        "a~b.ts",
        "notes.txt",
    ],
)
def test_other_names_are_not_ignored(name):
    assert not is_ignored_name(name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("catalog.CSV", True), ("a.srt", True), ("a.jpeg", True), ("a.csv.mp4", False), ("md", False)],
)
def test_is_sidecar_name_tests_the_last_suffix(name, expected):
    assert is_sidecar_name(name) is expected
