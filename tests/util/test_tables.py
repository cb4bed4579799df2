import pytest

from vcdstream.util.tables import TableError, read_catalog

CATALOG_CSV = 'id,file,advertiser\n007,a.mp4,"Müller, Sohn"\nB,b.mp4,\n'


@pytest.fixture
def read_catalog_data(tmp_path):
    def read_catalog_data(data):
        path = tmp_path / "catalog.csv"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return [(row.id, row.file, row.metadata) for row in read_catalog(path)]

    return read_catalog_data


@pytest.mark.parametrize(
    "text",
    [
        CATALOG_CSV,
        "\ufeff" + CATALOG_CSV.replace("\n", "\r\n"),
        CATALOG_CSV.replace("\n", "\r"),
        "Our clips, March\n\n,,\n" + CATALOG_CSV + "\n,,\n",
        "sep=;\n ID ;File Name;ADVERTISER;;\n007; a.mp4 ;Müller, Sohn;;\n;;\nB;b.mp4\n",
        "File\nadvertiser\tClock Number\tpath\nMüller, Sohn\t007\ta.mp4\n\tB\tb.mp4",
        CATALOG_CSV + CATALOG_CSV,
        CATALOG_CSV + "Total,,2\n",
        CATALOG_CSV.replace("ü", "u\u0308").replace(" ", "\xa0"),
    ],
)
def test_equivalent_catalog_formats(read_catalog_data, text):
    assert read_catalog_data(text) == [
        ("007", "a.mp4", {"advertiser": "Müller, Sohn"}),
        ("B", "b.mp4", {}),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no row has the heading 'id' or 'file'"),
        (CATALOG_CSV.encode("cp1252"), "CSV UTF-8"),
        (CATALOG_CSV.encode("utf-16"), "CSV UTF-8"),
        (CATALOG_CSV.replace('"', ""), "line 2: 'Sohn' has no column heading"),
        (CATALOG_CSV.replace('Sohn"', "Sohn"), "line 2 opens a quote"),
        (CATALOG_CSV + "B,c.mp4,\n", "lines 3 and 4 disagree on the id 'B'"),
        ('id,file,note\nA,a.mp4,"x\nB,b.mp4,y"\n', "line 2 opens a quote that line 3 closes"),
        ('id,file,note,kind\nA,a.mp4,"x\nB,b.mp4,"y\n', "line 2 opens a quote that line 3 closes"),
        (b"PK\x03\x04 truncated", "not a readable .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        ("id,note,Note\n", "two columns have the heading 'note'"),
    ],
)
def test_invalid_catalog_raises_with_its_cause(read_catalog_data, data, message):
    with pytest.raises(TableError, match=message):
        read_catalog_data(data)
