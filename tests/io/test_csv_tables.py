import csv

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.io.csv_tables import read_csv_table, serialize_csv_table


def test_serialize_csv_table_escapes_formulas_but_not_negative_numbers():
    labels = ["=1+1", "-3", "@x", "-low", "<b>"]
    content = serialize_csv_table(pl.DataFrame({"label": labels, "value": [-1.5] * 5}))
    rows = list(csv.reader(content.decode().splitlines()))[1:]
    assert rows == [[label, "-1.5"] for label in ["'=1+1", "-3", "'@x", "'-low", "<b>"]]


@given(st.lists(st.text("='+-@1a ,\"\n東", min_size=1), min_size=1))
def test_read_csv_table_round_trips_any_label(labels):
    table = pl.DataFrame({"label": labels, "third": [1 / 3] * len(labels)})
    assert read_csv_table(serialize_csv_table(table), {"third": pl.Float64}).equals(table)


def test_read_csv_table_rejects_a_truncated_table():
    with pytest.raises(ValueError, match="truncated"):
        read_csv_table(b"value\n1.25\n1.2", {"value": pl.Float64})
