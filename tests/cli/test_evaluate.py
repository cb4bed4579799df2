import json
from xml.etree import ElementTree

import pytest

TRUTH = """source,source_start,source_end,reference,transformation
monday,0,10:00:00,,
monday,1:00,1:30,spot,plain
monday,5:00,5:30,spot,inset
"""
DETECTIONS = [
    ("tapes/monday.ts", 60, 90, 0.9),
    ("tapes/monday.ts", 700, 705, 0.3),
    ("x.ts", 1, 5, 1),
]


@pytest.fixture
def input_paths(tmp_path):
    keys = ("source", "source_start", "source_end", "score")
    lines = [dict(zip(keys, detection, strict=True), reference="spot") for detection in DETECTIONS]
    (tmp_path / "truth.csv").write_text(TRUTH)
    (tmp_path / "found.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return tmp_path / "truth.csv", tmp_path / "found.jsonl"


def test_evaluate_outputs_table_errors_and_plot(cli, input_paths, tmp_path):
    result = cli("evaluate", *input_paths, "--errors", "--det", tmp_path / "det.svg")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert lines[:2] == [
        "missed monday 5:00.0-5:30.0 spot",
        "false monday 11:40.0-11:45.0 spot score 0.30",
    ]
    assert "all 2 0.500 0.500 1 0 0 1.000 0.000 0.700 0.500 200.500 0.500" in lines
    assert "1 of the detections are not scored, such as one in 'x.ts'" in result.stderr
    assert len(ElementTree.parse(tmp_path / "det.svg").findall("{*}polyline")) == 3


def test_json_with_a_beta_a_threshold_and_times(cli, input_paths, tmp_path):
    (tmp_path / "times.csv").write_text("source,seconds\nmonday.ts,42\n")
    options = ["--json", "--beta-balanced", 5, "--times", tmp_path / "times.csv"]
    [rows] = cli("evaluate", *input_paths, *options).records
    assert list(rows) == ["plain", "inset", "all"]
    assert (rows["all"]["ndcr_balanced"], rows["all"]["processing_seconds"]) == (1.0, 42)
    [rows] = cli("evaluate", *input_paths, "--json", "--threshold", 0.9).records
    assert (rows["all"]["false"], rows["all"]["found"]) == (0, 0.5)


def test_truth_for_other_sources_is_rejected(cli, input_paths):
    input_paths[0].write_text(TRUTH.replace("monday", "tuesday"))
    result = cli("evaluate", *input_paths)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: no detection is in a source of the truth")
