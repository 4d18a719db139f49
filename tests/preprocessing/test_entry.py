"""Whole config entries: splits, study-level moderators and the accounting of rows."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.config.data import DataConfig
from beyondmeans.errors import InsufficientDataError
from beyondmeans.preprocessing.entry import preprocess_files
from preprocessing_helpers import preprocess_single_frame

SITES = "s,g,y|site 10,a,1|site 10,b,2|site 2,a,3|Site 2,b,4|site 2,b,5"
COUNTRIES = "s,g,y,Land,room|n,a,1,NO,1|n,b,2,no,2|n,b,3,,1|s,a,1,IT,1|s,b,4,IT,1|isle,a,3,MT,1"


def build_sites(site_count):
    return "s,g,y|" + "|".join(f"{site},a,1|{site},b,2" for site in range(site_count))


def test_preprocess_files_splits_sites_in_natural_order(preprocessor):
    second, tenth = preprocessor.run(SITES, split_by="s")
    assert (second.split_value, tenth.split_value) == ("site 2", "site 10")
    assert second.row_count == 3
    assert second.counts.table.tolist() == [[0, 0, 1, 0, 0], [0, 0, 0, 1, 1]]
    assert "merged" in second.notes[0]


def test_preprocess_files_confines_error_to_its_site(preprocessor):
    before = preprocessor.run(SITES, split_by="s")
    after = preprocessor.run(SITES + "|site 10,B,99|site 10,B,1|site 10,B,1", split_by="s")
    assert after[0].to_json() == before[0].to_json()
    assert after[1].error.rows == (7,)


def test_preprocess_files_omits_sites_that_where_removes(preprocessor):
    result = preprocessor.count(SITES + "|,a,1|,c,1|x,c,1", split_by="s", where={"y": [3, 4, 5]})
    assert result.split_value == "site 2"
    assert "without a value" not in str(result.warnings)


def test_preprocess_files_warns_every_site_about_rows_without_site(preprocessor):
    for result in preprocessor.run(SITES + "|,a,1", split_by="s"):
        assert "1 row without a value for 's'" in result.warnings[0]


def test_preprocess_files_counts_thousand_sites(preprocessor):
    results = preprocessor.run(build_sites(1000), split_by="s")
    assert [result.split_value for result in results if result.counts] == [*map(str, range(1000))]


def test_preprocess_files_rejects_too_many_sites(preprocessor):
    error = preprocessor.get_error(build_sites(5001), split_by="s")
    assert error.key == "split_by"
    assert "limit is 5,000" in str(error)


def test_preprocess_files_skips_site_with_one_group(preprocessor):
    isle, north, _ = preprocessor.run(COUNTRIES, split_by="s")
    assert (isle.counts, isle.failure, north.skipped) == (None, None, None)
    assert "is the only group" in isle.skipped


def test_preprocess_files_fails_if_every_site_would_be_skipped(preprocessor):
    for result in preprocessor.run(COUNTRIES, split_by="s", where={"g": "a"}):
        assert isinstance(result.error, InsufficientDataError)
        assert result.failure


@pytest.mark.parametrize(
    ("lines", "keys", "key", "message"),
    [
        (SITES, {"split_by": "site"}, "split_by", "'site'"),
        ("s,g,y", {"split_by": "s"}, "data", "no rows"),
        (SITES, {"split_by": "s", "where": {"g": "c"}}, "where", "leaves no row"),
        ("g,y|a,1", {"items": ["y", "Y"]}, "items", "are one column"),
    ],
)
def test_preprocess_files_returns_one_failure_for_whole_file(
    preprocessor, lines, keys, key, message
):
    error = preprocessor.get_error(lines, **keys)
    assert error.key == key
    assert message in str(error)


def test_preprocess_files_returns_failure_for_absent_file(preprocessor):
    error = preprocessor.get_error(preprocessor.directory / "absent.csv")
    assert error.key == "data"
    assert "absent.csv" in error.redacted_message


def test_preprocess_files_returns_summary_without_rows():
    summary = {"a": {"n": 28, "mean": 2.89, "sd": 0.79}, "b": {"n": 30, "mean": 3.1, "sd": 0.6}}
    config = DataConfig(summary=summary, scale={"min": 1, "max": 4}, moderators={"k": 1})
    [result] = preprocess_files(config)
    assert (result.summary, result.counts, result.failure) == (summary, None, None)
    assert result.moderators == {"k": "1"}


def test_read_moderators_combines_literal_and_column_values(preprocessor):
    moderators = {"year": 2020, "land": {"column": "land"}}
    _, north, south = preprocessor.run(COUNTRIES, split_by="s", moderators=moderators)
    assert north.moderators == {"year": "2020", "land": "NO"}
    assert south.moderators == {"year": "2020", "land": "IT"}


def test_read_moderators_rejects_column_that_varies_within_site(preprocessor):
    moderators = {"room": {"column": "room"}}
    _, north, south = preprocessor.run(COUNTRIES, split_by="s", moderators=moderators)
    assert (north.error.key, north.error.rows) == ("moderators", (3,))
    assert south.counts


def test_validate_literal_moderators_rejects_column_name(preprocessor):
    error = preprocessor.get_error(COUNTRIES, split_by="s", moderators={"land": "Land"})
    assert error.key == "moderators"
    assert "{land: {column: Land}}" in str(error)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "b", "NA", None]),
            st.sampled_from(["yes", "no"]),
            *[st.sampled_from(["1", "4", "2.5", "9", "n/a", None])] * 3,
        ),
        max_size=40,
    )
)
def test_preprocess_frame_counts_or_excludes_every_row(rows):
    rows = [("a", "yes", "1", "1", "1"), ("b", "yes", "4", "4", "4")] * 2 + rows
    result = preprocess_single_frame(
        pl.DataFrame(rows, ["g", "consent", "p", "q", "r"], orient="row"),
        items=["p", "q", "r"],
        scale={"min": 1, "max": 4},
        missing=9,
        min_items=2,
        off_grid="drop",
        unused_values="keep",
        where={"consent": "yes"},
    )
    usable_count = sum(
        group in ("a", "b")
        and consent == "yes"
        and "2.5" not in answers
        and sum(answer in ("1", "4") for answer in answers) >= 2
        for group, consent, *answers in rows
    )
    assert result.counts.group_sizes.sum() == usable_count
    assert result.row_count == len(rows) == usable_count + sum(result.exclusions.values())
