"""The layouts `long` and `wide`, column patterns, and the equivalence of all layouts."""

import json
from collections import Counter

import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from natsort import natsorted

from beyondmeans.preprocessing.entry import preprocess_files, preprocess_frame
from beyondmeans.text import normalize_label
from preprocessing_helpers import build_data_config, get_group_scores

ITEMS = ["q1", "q2", "q3"]
FOUR_POINTS = {"n_items": 3, "min": 1, "max": 4}
LONG_KEYS = {
    "person": "id",
    "long": {"item": "item", "answer": "y"},
    "items": ["a", "b"],
    "unit": "sum",
}
LONG_ROWS = "id,g,item,y|1,x,a,1|1,x,b,2|2,z,b,5|3,z,a,3|2,z,a,4|3,z,b,3"
WIDE_KEYS = {"wide": {"g": {"pre": ["a1", "a2"], "post": ["b1", "b2"]}}, "unit": "sum"}
GROUP_ON_FIRST_ROW = "id,event,g,y|1,start,a,|1,end,,2|2,start,b,|2,end,,4|3,end,,5"


def tabulate_sums(counts):
    """Return the frequency of each pair of group and sum of three items from 1."""
    cells = zip(counts.cell_group, counts.cell_score, counts.count, strict=True)
    return {(counts.groups[group], score + 3): count for group, score, count in cells}


def build_scoring_layouts(rows, frequencies):
    """Return frames and config keys that hold the same sums as items, means or frequencies."""
    words = ["Never", "Rarely", "Often", "Always"]
    items = pl.DataFrame(rows, ["g", *ITEMS], orient="row")
    worded_items = items.with_columns(pl.col(ITEMS).replace_strict(dict(enumerate(words, 1))))
    means = items.select("g", y=pl.mean_horizontal(ITEMS))
    groups = sorted(set(items["g"]))
    wide = {str(total): [frequencies[group, total] for group in groups] for total in range(3, 13)}
    return {
        "items": (items, {"items": ITEMS}),
        "reversed": (
            items.reverse().with_columns(q2=5 - pl.col("q2")),
            {"items": ITEMS, "reverse": "q2"},
        ),
        "words": (worded_items, {"items": ITEMS, "labels": words}),
        "item frequencies": (items.group_by(items.columns).len(), {"items": ITEMS, "count": "len"}),
        "means": (means, {"unit": "mean"}),
        "rounded means": (means.with_columns(pl.col("y").round(2)), {"unit": "mean"}),
        "mean frequencies": (means.group_by("g", "y").len(), {"unit": "mean", "count": "len"}),
        "wide frequencies": (pl.DataFrame({"g": groups} | wide), {"counts": list(wide)}),
    }


@given(
    rows=st.lists(
        st.tuples(st.sampled_from(["01", "1", "None", "é, è"]), *[st.integers(1, 4)] * 3),
        min_size=5,
        max_size=30,
    ),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
)
def test_count_rows_gives_same_counts_for_items_means_and_frequencies(
    tmp_path_factory, rows, separator, encoding
):
    frequencies = Counter((group, sum(answers)) for group, *answers in rows)
    assume(len({group for group, _ in frequencies}) > 1)
    assume(len({total for _, total in frequencies}) > 1)
    path = tmp_path_factory.getbasetemp() / "layout.csv"
    results = {}
    for name, (frame, keys) in build_scoring_layouts(rows, frequencies).items():
        text = frame.write_csv(separator=separator, decimal_comma=separator == ";")
        path.write_text(text, encoding=encoding)
        config = build_data_config(data=path, scale=FOUR_POINTS, **keys)
        pandas_frame = pd.DataFrame(frame.to_dict(as_series=False))
        [results[name, "file"]] = preprocess_files(config)
        [results[name, "polars"]] = preprocess_frame(frame, config)
        [results[name, "pandas"]] = preprocess_frame(pandas_frame, config)
    assert len({json.dumps(result.counts.to_json()) for result in results.values()}) == 1
    assert tabulate_sums(results["items", "file"].counts) == frequencies
    alpha = results["items", "file"].cronbach_alpha
    assert results["item frequencies", "file"].cronbach_alpha == pytest.approx(alpha)


def build_reshaped_layouts(plain, levels, join):
    """Return frames and config keys that hold the answers of `plain`: joined, long and wide."""
    long = plain.unpivot(ITEMS, index=["id", "g"], variable_name="item", value_name="y")
    long_keys = {"items": "q*", "person": "id", "long": {"item": "item", "answer": "y"}}
    blocks = {level: [f"b{index}_{item}" for item in ITEMS] for index, level in enumerate(levels)}
    block_columns = [
        pl.when(g=level).then(item).alias(name)
        for level, names in blocks.items()
        for item, name in zip(ITEMS, names, strict=True)
    ]
    return [
        (plain, {"items": "q1:q3"}),
        (plain.drop("g"), {"items": ITEMS, "join": join}),
        (long, long_keys),
        (long.drop("g"), long_keys | {"join": join}),
        (long.with_columns(pl.when(item="q2").then("g")), long_keys),
        (plain.select("id", *block_columns), {"wide": {"g": blocks}}),
    ]


@settings(max_examples=15)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["Ü30", "élève", "A×B", "01", "a, b; c"]),
            *[st.sampled_from([1, 2, 3, 4, 1, 2, 3, 4, None])] * 3,
        ),
        min_size=8,
        max_size=25,
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    separator=st.sampled_from(",;\t"),
    file_count=st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_assemble_table_gives_same_counts_for_every_shape_and_division_into_files(
    tmp_path_factory, rows, encoding, separator, file_count, seed
):
    frequencies = Counter(
        (group, q1 + 5 - q2 + q3) for group, q1, q2, q3 in rows if None not in (q1, q2, q3)
    )
    assume(1 < len({group for group, _ in frequencies}) < frequencies.total())
    assume(len({total for _, total in frequencies}) > 1)
    directory = tmp_path_factory.mktemp("layouts")

    def write_frame(frame, name):
        (directory / name).write_text(frame.write_csv(separator=separator), encoding=encoding)
        return directory / name

    schema = {"g": pl.String} | dict.fromkeys(ITEMS, pl.Int8)
    plain = pl.DataFrame(rows, schema, orient="row").with_row_index("id")
    levels = natsorted(set(plain["g"]), key=normalize_label)
    join = {"data": write_frame(plain.select("g", "id").reverse(), "arms.txt"), "by": "id"}
    shared_keys = {"scale": FOUR_POINTS, "order": {"g": levels}, "reverse": "*q2"}
    serialized_counts = set()
    for layout, (frame, keys) in enumerate(build_reshaped_layouts(plain, levels, join)):
        shuffled = frame.sample(fraction=1, shuffle=True, seed=seed)
        for index in range(file_count):
            write_frame(shuffled.gather_every(file_count, index), f"{layout}-{index}.csv")
        config = build_data_config(data=directory / f"{layout}-*.csv", **shared_keys, **keys)
        [result] = preprocess_files(config)
        assert result.error is None
        assert tabulate_sums(result.counts) == frequencies
        counted_row_count = len(frame) // len(plain) * frequencies.total()
        assert result.row_count == len(frame) == counted_row_count + sum(result.exclusions.values())
        serialized_counts.add(json.dumps(result.counts.to_json()))
    assert len(serialized_counts) == 1


def test_pivot_items_accounts_for_every_file_row(preprocessor):
    result = preprocessor.count(LONG_ROWS + "|1,x,age,33|4,x,a,1|,x,a,2", **LONG_KEYS)
    assert get_group_scores(result) == {"x": [3], "z": [6, 9]}
    assert result.counts.design is None
    assert result.row_count == 9
    assert result.exclusions == {
        "'item' is not among `items`": 1,
        "no value for 'id'": 1,
        "fewer than 2 of 2 items answered": 1,
    }


@pytest.mark.parametrize(
    ("repeats", "scores"), [("first", [3, 4]), ("last", [4, 10]), ("keep", [3, 4, 10])]
)
def test_pivot_items_applies_repeats(preprocessor, repeats, scores):
    lines = LONG_ROWS + "|1,x,a,5|1,x,b,5|4,x,a,2|4,x,b,2"
    assert get_group_scores(preprocessor.count(lines, **LONG_KEYS, repeats=repeats))["x"] == scores


def test_pivot_items_pairs_conditions_of_one_person(preprocessor):
    rows = [
        f"{person},{group},{item},{person}" for person in "123" for group in "xz" for item in "ab"
    ]
    statistics = preprocessor.count("|".join(["id,g,item,y", *rows]), **LONG_KEYS).design_statistics
    assert (statistics["people"], statistics["observations"]) == (3, 6)


@pytest.mark.parametrize(
    ("added_rows", "keys", "key", "message"),
    [
        ("|1,x,a,5", {}, "repeats", "row 8: 'a': one person answers this item again"),
        ("|4,x,a,5|4,z,b,5", {}, "group", "one person has two groups"),
        ("|4,x,a,5|4,x,b,7|5,x,b,1", {}, "long", "column 'y', row 9: '7': outside"),
        ("", {"items": ["a", "c"]}, "items", "no item 'c' in column 'item'"),
    ],
)
def test_preprocess_files_rejects_invalid_long_rows(preprocessor, added_rows, keys, key, message):
    error = preprocessor.get_error(LONG_ROWS + added_rows, **LONG_KEYS | keys)
    assert error.key == key
    assert message in str(error)


def test_pivot_items_rejects_covariate_that_varies_between_items(preprocessor):
    lines = "id,g,item,y,age|1,x,a,1,20|1,x,b,2,21|2,z,a,1,30|2,z,b,1,30"
    error = preprocessor.get_error(lines, **LONG_KEYS, covariates="age")
    assert (error.key, error.column, error.rows) == ("covariates", "age", (2,))


def test_stack_blocks_makes_observations_of_one_person(preprocessor):
    lines = "a1,a2,b1,b2|1,2,3,4|2,2,NA,NA|NA,,,|5,5,1,|1,1,2,2"
    result = preprocessor.count(lines, **WIDE_KEYS, group=[], time="g", reverse="*2")
    assert get_group_scores(result) == {"pre": [5, 6, 6, 6], "post": [5, 6]}
    assert result.exclusions == {"no answer": 1, "fewer than 2 of 2 items answered": 1}
    assert result.row_count == 8
    assert result.design_statistics["people"] == 4


def test_stack_blocks_keeps_original_column_name_for_errors(preprocessor):
    error = preprocessor.get_error("a1,a2,b1,b2|1,2,3,4|2,2,1,9", **WIDE_KEYS)
    assert (error.key, error.column, error.rows) == ("wide", "b2", (3,))


@pytest.mark.parametrize(
    ("column", "scores"),
    [("a", {"pre": [4, 5], "post": [1, 3]}), ("b", {"pre": [2, 5], "post": [3, 4]})],
)
def test_copy_filtered_block_columns_selects_people(preprocessor, column, scores):
    keys = {"wide": {"g": {"pre": "a", "post": "b"}}, "where": {column: {"min": 3}}}
    assert get_group_scores(preprocessor.count("a,b|4,1|5,3|2,4|1,1", **keys)) == scores


@pytest.mark.parametrize(
    ("keys", "key", "message"),
    [
        ({"wide": {"g": {"pre": "a*", "post": "b*"}}}, "wide", "same items"),
        (WIDE_KEYS | {"reverse": "a*"}, "reverse", "both or neither"),
        (WIDE_KEYS | {"group": "h"}, "wide", "Name 'g' under `group` or `time`"),
    ],
)
def test_preprocess_files_rejects_invalid_blocks(preprocessor, keys, key, message):
    error = preprocessor.get_error("h,a1,a2,b1,b2,b3|x,1,2,3,4,1|z,2,2,1,1,1", **keys)
    assert error.key == key
    assert message in str(error)


def test_fill_person_attributes_copies_group_from_first_row(preprocessor):
    result = preprocessor.count(GROUP_ON_FIRST_ROW, person="id", where={"event": "end"})
    assert get_group_scores(result) == {"a": [2], "b": [4]}
    assert result.exclusions["no value for 'g'"] == 1


def test_fill_person_attributes_rejects_person_with_two_groups(preprocessor):
    error = preprocessor.get_error("id,g,y|1,a,1|1,,2|2,a,3|3,b,4|4,b,4|1,b,1", person="id")
    assert (error.key, error.rows) == ("group", (2, 7))


def test_fill_person_attributes_leaves_within_subject_factor_empty(preprocessor):
    result = preprocessor.count("id,g,y|1,a,1|1,b,2|2,a,3|2,b,5|3,a,2|3,,4", person="id")
    assert result.exclusions == {"no value for 'g'": 1}


def test_suggest_person_key_warns_about_group_on_first_row(preprocessor):
    [result] = preprocessor.run(GROUP_ON_FIRST_ROW, where={"event": "end"})
    assert "add `person: id`" in result.warnings[0]


@pytest.mark.parametrize(
    ("header", "pattern", "expected"),
    [
        ("q1,q10,q2,q3,q4,q5,q6,q7,q8,q9", "q1:q10", [f"q{number}" for number in range(1, 11)]),
        ("q1,q1_time,q2,q2_time,q3", "q1:q3", ["q1", "q2", "q3"]),
        ("calm,tense,sad,age", "calm:sad", ["calm", "tense", "sad"]),
        ("m[2],m[1],n[1]", "M[*]", ["m[1]", "m[2]"]),
    ],
)
def test_expand_column_patterns_expands_ranges_and_globs(preprocessor, header, pattern, expected):
    column_count = len(header.split(","))
    rows = [group + f",{answer}" * column_count for group, answer in zip("xzz", "123", strict=True)]
    result = preprocessor.count("|".join([f"g,{header}", *rows]), items=pattern)
    assert list(result.item_rest_correlations) == expected


def test_expand_column_patterns_prefers_literal_column_name(preprocessor):
    result = preprocessor.count("g,a:b,a,b|x,1,1,1|z,2,2,2|z,3,3,3", items="a:b")
    assert result.counts.scale.n_items == 1


@pytest.mark.parametrize(
    ("lines", "keys", "key", "message"),
    [
        ("g,q1,q2r,q3|x,1,1,1", {"items": "q1:q3"}, "items", "'q2r' may or may not"),
        ("g,q1|x,1", {"items": "z*"}, "items", "nothing matches 'z*'"),
        ("g,q1,q2|x,1,1", {"items": "q*", "scale": FOUR_POINTS}, "scale.n_items", "`n_items` is 3"),
    ],
)
def test_assemble_table_rejects_unclear_column_pattern(preprocessor, lines, keys, key, message):
    error = preprocessor.get_error(lines, **keys)
    assert error.key == key
    assert message in str(error)
