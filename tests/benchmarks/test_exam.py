"""A small exam on real footage, from the builder through the commands to the scores."""

import shutil

import pytest

from tests.benchmarks import exam
from tests.benchmarks.common import write_json_lines
from tests.footage import require_real_footage

FEEDS = ("plain", "t3-pattern", "t5-gamma", "short")
WORK_COUNT, COPIES_PER_FEED = 9, 2

pytestmark = pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffmpeg")


def test_small_exam_meets_recall_and_f1_targets(cli, tmp_path):
    (footage := tmp_path / "footage").mkdir()
    for work in [work for work in exam.probe_works(require_real_footage()) if work.seconds < 20][
        ::3
    ][:WORK_COUNT]:
        (footage / work.path.name).symlink_to(work.path.resolve())
    exam.build_exam(footage, exam_directory := tmp_path / "exam", 1, COPIES_PER_FEED, FEEDS)

    assert cli("add", exam_directory / "references").returncode == 0
    write_json_lines(
        detections_path := tmp_path / "found.jsonl",
        cli("scan", exam_directory / "feeds", "--json").records,
    )
    [rows] = cli("evaluate", exam_directory, detections_path, "--json").records
    assert list(rows) == [*FEEDS, "all"]
    assert (rows["all"]["copies"], rows["all"]["false"]) == (len(FEEDS) * COPIES_PER_FEED, 0)
    assert rows["all"]["found"] >= 0.85
    assert rows["all"]["f1"] >= 0.9
