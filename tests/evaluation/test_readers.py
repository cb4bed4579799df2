import json

import pytest

from vcdstream.evaluation import read_detections, read_times, read_truth
from vcdstream.util.errors import VcdstreamError

RECORD = {"source": "a", "source_start": 62.5, "source_end": 92, "reference": "spot"}


def write_file(directory, name, text):
    (path := directory / name).write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "source,source_start,source_end,reference\na,62.5,92,spot\n"),
        (
            "t.CSV",
            "\ufeffAs run\r\n\r\nClock number;Channel;Start;End\r\nspot;a;1:02,5;0:01:32\r\n",
        ),
        ("t.csv", "source;start;end;ref\na;6,25E+01;92,000;spot"),
        ("t.csv", "source,start,end,ref\na,62.5,92,spot\nTotal,62.5,92,\n"),
        ("t.jsonl", json.dumps(RECORD)),
        ("t.jsonl", f"\ufeff{json.dumps(RECORD)}\r\n\r\n"),
    ],
)
def test_read_truth_accepts_csv_and_jsonl_variants(tmp_path, name, text):
    [copy] = read_truth(write_file(tmp_path, name, text))
    assert (copy.to_dict(), copy.reference_span) == (RECORD | {"score": 1}, None)


def test_read_detections_returns_each_ended_airing_once(tmp_path):
    records = [
        RECORD | {"event": "start", "id": "1", "score": 0.2},
        *2 * [RECORD | {"event": "end", "id": "1", "score": 0.9}],
        {"event": "file", "source": "a"},
        RECORD | {"score": 0},
    ]
    path = write_file(tmp_path, "found.jsonl", "\n".join(map(json.dumps, records)))
    assert [detection.score for detection in read_detections(path)] == [0.9, 0]


def test_read_detections_applies_corrections_and_merges(tmp_path):
    records = [RECORD | {"event": "end", "id": id} for id in "12"]
    records += [
        RECORD | {"event": "correction", "id": "2", "merged_into": "1"},
        RECORD | {"event": "correction", "id": "1", "source_end": 99},
    ]
    path = write_file(tmp_path, "found.jsonl", "\n".join(map(json.dumps, records)))
    assert [detection.span for detection in read_detections(path)] == [(62.5, 99)]


def test_read_times_accepts_decimal_comma(tmp_path):
    assert read_times(write_file(tmp_path, "t.csv", "Source;Seconds\na;1,5\n")) == {"a": 1.5}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "source,start,end,advert\na,1,2,x", "no row has the heading 'reference'"),
        ("t.csv", "source,start,end,reference\n", "no rows"),
        ("t.csv", "source,start,end,reference\na,5,2,x", r"line 2: source_end \(2 s\) is before"),
        ("t.csv", "source,start,end,reference\na,5,5,x", "line 2: empty interval"),
        ("t.csv", "source,start,end,reference\na,soon,2,x", "line 2: invalid duration 'soon'"),
        ("t.csv", "source,start,reference\na,1,x", "line 2: missing value for source_end"),
        ("t.csv", "source,start,end,reference\na,1,2,x\na,1,2,x", "line 3: duplicate of line 2"),
        ("t.csv", "source,start,end,ref,ref start\na,1,2,x,0", "missing value for reference_end"),
        ("t.csv", 'source,start,end,ref\na,0,"36,000",', "write 36.000 or 36000"),
        ("t.txt", "source,start,end,reference", "line 1: expected a JSON object"),
        ("t.jsonl", "[1]", "line 1: expected a JSON object"),
        ("t.jsonl", json.dumps(RECORD | {"source_end": float("nan")}), "invalid duration 'nan'"),
    ],
)
def test_read_truth_error_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(VcdstreamError, match=message):
        read_truth(write_file(tmp_path, name, text))
