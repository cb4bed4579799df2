import json
from dataclasses import dataclass

import pytest

from tests.factories import make_airing, make_reference
from vcdstream.model.records import Airing, Span, Transform
from vcdstream.model.references import Reference
from vcdstream.model.schema import RecordSchema, SchemaError


@dataclass
class Size:
    width: int
    height: int = 1


def test_schema_maps_field_names_to_stored_keys():
    schema = RecordSchema(Size, width="w", height="h")
    assert schema.encode_fields(Size(2, 3)) == {"w": 2, "h": 3}
    assert schema.encode_fields(Size(2, 3), height=None) == {"w": 2, "h": None}
    assert Size(**schema.decode_fields({"w": 2})) == Size(2)


@pytest.mark.parametrize(
    "stored_keys",
    [{"width": "w"}, {"width": "w", "height": "w"}, {"width": "w", "depth": "d"}],
)
def test_schema_must_map_every_field_to_a_distinct_key(stored_keys):
    with pytest.raises(TypeError, match="schema of Size"):
        RecordSchema(Size, **stored_keys)


@pytest.mark.parametrize(
    "record",
    [
        make_airing(alternatives=("b",), transform=Transform(1.04, True, 90, ((0, 1),) * 4)),
        make_airing(started_at=None, ended_at=None, metadata={"a": "b"}),
        make_reference(cut=(1, 9), content=Span(1, 2), stills=(Span(0, 1),), outline="ff"),
    ],
)
def test_record_round_trips_through_json(record):
    assert type(record).from_stored(json.loads(json.dumps(record.to_dict()))) == record


def test_unknown_stored_key_raises():
    with pytest.raises(SchemaError, match="Reference has the unknown field 'added'"):
        Reference.from_stored(make_reference().to_dict() | {"added": 1})
    with pytest.raises(SchemaError, match="Airing has the unknown field 'added'"):
        Airing.from_stored(make_airing().to_dict() | {"added": 1})
    with pytest.raises(SchemaError, match="Transform has the unknown field 'added'"):
        Airing.from_stored(make_airing().to_dict() | {"transform": {"added": 1}})


def test_from_dict_ignores_the_other_keys_of_an_event():
    airing = make_airing()
    assert Airing.from_dict(airing.to_dict() | {"review": None, "merged_into": "a"}) == airing
