import msgspec

from stream_ad.fields.rules import FieldRules
from stream_ad.fields.schema import RecordSchema, category_code, infer_schema, usable_fields
from stream_ad.redaction import Redaction

NO_RULES = FieldRules([], [], {}, Redaction(()))
ROWS = [{"row": at, "amount": at * 37 % 11, "shop": "ab"[at % 2]} for at in range(200)]


def test_counters_are_left_out_unless_they_are_named():
    assert usable_fields(ROWS, NO_RULES) == {("amount",): True, ("shop",): False}
    assert usable_fields(ROWS, FieldRules([("row",)], [], {}, Redaction(()))) == {("row",): True}


def test_a_schema_is_stored_under_the_names_of_earlier_releases():
    stored = msgspec.msgpack.encode(infer_schema(ROWS, [None] * len(ROWS), NO_RULES).dump_shared())
    fields, left_out, _ = msgspec.msgpack.decode(stored)["tables"]
    names = {category_code(name): name for name in "ab"}
    assert [field.pop("definition") for field in fields] == [""] * len(fields)  # since version 2
    assert fields == [
        {"path": ["amount"], "kind": "number", "column": 0, "certain": False, "retired": False, "names": {}},
        {
            "path": ["shop"],
            "kind": "category",
            "column": 1,
            "certain": False,
            "retired": False,
            "names": names,
        },
    ]
    assert left_out == [[["row"], "a counter, which moves only one way"]]

    restored = RecordSchema(NO_RULES)
    restored.load_shared(msgspec.msgpack.decode(stored))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(restored.dump_shared())) == msgspec.msgpack.decode(
        stored
    )
