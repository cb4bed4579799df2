import shutil

from tests.footage import make_clip_file


def test_selftest_runs_without_ffmpeg_and_reports_missing_original(cli, tmp_path):
    (bin_directory := tmp_path / "bin").mkdir()
    server = shutil.which("redis-server") or shutil.which("valkey-server")
    (bin_directory / "redis-server").symlink_to(server)
    deleted_path = shutil.copy(make_clip_file(2, 3, ".wav"), tmp_path / "gone.wav")
    kept_path = shutil.copy(make_clip_file(1, 6, ".wav"), tmp_path / "jingle.wav")
    assert cli("add", deleted_path, kept_path).returncode == 0
    deleted_path.unlink()

    process = cli("selftest", "--json", env={"PATH": str(bin_directory)})
    [result] = process.records
    assert (process.returncode, result["tested"]) == (0, ["jingle"])
    assert result["transformations"]["sound-telephone"]["found"] == 1
    assert ("gone", "short") in [
        (weakness["reference"], weakness["kind"]) for weakness in result["weak"]
    ]
    assert "gone is not tested: its original is no longer at" in process.stderr
    assert cli("selftest", "gone").returncode == 1


def test_selftest_fails_on_empty_library(cli, store):
    process = cli("selftest", "--redis-url", store.url)
    assert process.returncode == 1
    assert process.stderr == "error: the library is empty: add some references first\n"
