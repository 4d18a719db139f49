import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.config.yaml_text import MAX_YAML_DEPTH, parse_yaml, quote_yaml_string
from beyondmeans.errors import ConfigError


def build_alias_chain(length, alias_count):
    """Return a document in which each line is a list of aliases of the previous line."""
    lines = [f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * alias_count}]" for n in range(length)]
    return "\n".join(["a0: &a0 [x]", *lines])


@pytest.mark.parametrize(
    "scalar", ["No", "true", "01", "1.10", "1e3", "2020-01-01", "q1:q20", "a?"]
)
def test_parse_yaml_keeps_scalars_as_strings(scalar):
    assert parse_yaml(f"{scalar}: [{scalar}]", "c.yaml") == {scalar: [scalar]}


def test_parse_yaml_reads_only_an_unquoted_map_value_as_none():
    document = parse_yaml("a: null\nb: ~\nc: 'null'\nd: [null]\ne:", "c.yaml")
    assert document == {"a": None, "b": None, "c": "null", "d": ["null"], "e": ""}


def test_parse_yaml_returns_none_for_an_empty_document():
    assert parse_yaml("# a comment", "c.yaml") is None


def test_parse_yaml_prefers_explicit_keys_and_then_earlier_merged_maps():
    text = "a: &a {x: 1, y: 1, z: 1}\nb: &b {x: 2, y: 2}\nc: {<<: [*b, *a], x: 3}"
    assert parse_yaml(text, "c.yaml")["c"] == {"x": "3", "y": "2", "z": "1"}


def test_parse_yaml_accepts_tabs_between_tokens():
    assert parse_yaml("a:\t1\t# comment\nb: 'x\ty'\t", "c.yaml") == {"a": "1", "b": "x\ty"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_yaml_decodes_unicode_bytes(encoding):
    assert parse_yaml("a: é".encode(encoding), "c.yaml") == {"a": "é"}


def test_parse_yaml_accepts_the_maximum_depth():
    assert parse_yaml("[" * MAX_YAML_DEPTH + "]" * MAX_YAML_DEPTH, "c.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(build_alias_chain(12, 9), r"1,000,000 values\.$", id="alias bomb"),
        pytest.param(build_alias_chain(60, 1), "50 levels deep", id="depth through aliases"),
        pytest.param("[" * 51 + "]" * 51, "50 levels deep", id="depth"),
        ("a: &a [*a]", "alias .* is undefined"),
        ("a: &x 1\nb: &x 2", "line 2.*defined twice"),
        ("a: 1\nb: 2\na: 3", "line 3.*'a' is given twice"),
        ("[a]: 1", "text as a key"),
        ("a: 1\n---\nb: 2", "one document"),
        ("recode: {test:, a: b}", "space after the colon"),
        ("a: 1\nb: [c", "line 2, is not valid YAML"),
        ("items: [mood[SQ001]]", "quotes around a name that holds brackets"),
        ("items: [*_pre]", "starts with a star"),
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("%YAML 1.3\n---\na: 1", "not valid YAML"),
        (r'a: "\UFFFFFFFF"', "not valid YAML"),
        (b"a: \xe9", "UTF-8"),
        (b"a: \x01", "UTF-8"),
    ],
)
def test_parse_yaml_rejects_invalid_documents(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_yaml(text, "c.yaml")


@given(st.text() | st.text("a \t\n\"'\\#:\x85\u2028\ufeff"))
def test_quote_yaml_string_round_trips_on_one_line(text):
    quoted = quote_yaml_string(text)
    assert quoted.splitlines() == [quoted]
    assert parse_yaml(f"key: {quoted}", "c.yaml") == {"key": text}
