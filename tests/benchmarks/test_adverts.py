import pytest

from tests.benchmarks.adverts import score_exam

SLOT = {"source": "hd", "reference": "ad", "source_start": 10, "source_end": 20}
BILLED = SLOT | {"source": "feeds/hd.ts", "extent": "full", "differences": []}
ALTERED = BILLED | {"differences": [{"medium": "video"}]}


@pytest.mark.parametrize(
    ("expect", "records", "right_overbilled_unbilled"),
    [
        ("full", [BILLED], (1, 0, 0)),
        ("full", [BILLED, BILLED | {"id": "twice"}], (0, 1, 0)),
        ("full", [BILLED | {"reference": "other"}], (0, 1, 1)),
        ("full", [BILLED | {"alternatives": ["other"]}], (0, 0, 1)),
        ("full", [ALTERED], (0, 0, 1)),
        ("full", [BILLED | {"source": "sd.ts"}], (0, 1, 1)),
        ("altered", [ALTERED], (1, 0, 0)),
        ("altered", [BILLED], (0, 1, 0)),
        ("partial", [BILLED | {"extent": "partial"}], (1, 0, 0)),
        ("nothing", [BILLED | {"extent": "fragment"}], (1, 0, 0)),
    ],
)
def test_score_exam(expect, records, right_overbilled_unbilled):
    rows, _ = score_exam([SLOT | {"kind": "any", "expect": expect}], records)
    total = rows[-1]
    assert (total["Right"], total["Overbilled"], total["Unbilled"]) == right_overbilled_unbilled
