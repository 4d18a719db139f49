import math
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from beyondmeans.counts import CellCounts
from beyondmeans.meta_analysis.export import build_meta_tables
from beyondmeans.report.index.index_page import render_index
from beyondmeans.report.index.plot_builder import measure_text_width
from beyondmeans.report.rendering import format_p_value
from simulated_studies import load_reference, make_counted_study, simulate_sites

SUMMARY_SCHEMA = {
    "study": str,
    "status": str,
    "reason": str,
    "n": int,
    "groups": int,
    "verdict": str,
}
FAILED_ROW = {"study": "broken", "status": "failed", "reason": "Add <99> to `missing`."}
OUTDATED_ROW = {"study": "stale", "status": "outdated", "reason": "Made with earlier settings."}
SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"
COUNT_TABLES = [study["table"] for study in load_reference("metafor")["studies"]]
RATIO_FOREST_PATH = "meta/mood-b-vs-a-forest-lnSDR.svg"


def render_project(studies, linked=(), status="ok", pooled=(), extra_rows=(FAILED_ROW,)):
    rows = [
        {
            "study": study.study_id,
            "status": status,
            "n": int(study.group_counts.group_sizes.sum()),
            "groups": 2,
        }
        for study in studies
    ]
    summary = pl.DataFrame([*extra_rows, *rows], SUMMARY_SCHEMA)
    return render_index(summary, build_meta_tables(studies), linked, pooled)


def render_html(studies, **options):
    return render_project(studies, **options)[0]


def read_text_rows(svg):
    """Return the (left edge, text) of each cell of each row of an SVG, by the row's baseline."""
    rows = defaultdict(list)
    for element in ElementTree.fromstring(svg).iter(f"{SVG_NAMESPACE}text"):
        x, y = map(float, re.findall(r"-?[\d.]+", element.get("transform")))
        rows[y].append((x, element.text))
    return rows


@pytest.fixture(scope="module")
def mixed_studies():
    without_reference = make_counted_study("unpooled", [[1, 2], [2, 1]], reference=None)
    return [*simulate_sites(3), without_reference]


@pytest.fixture(scope="module")
def mixed_html(mixed_studies):
    return render_html(mixed_studies, linked={"site-1"}, pooled={"mood"})


@pytest.fixture(scope="module")
def moderated_studies():
    return [
        make_counted_study(
            f"s{index}",
            table,
            moderators={"year": str(2000 + index), "mode": ("lab", "web")[index % 2]},
        )
        for index, table in enumerate(COUNT_TABLES)
    ]


@pytest.fixture(scope="module")
def moderated_tables(moderated_studies):
    return build_meta_tables(moderated_studies)


@pytest.fixture(scope="module")
def moderated_output(moderated_studies):
    return render_project(moderated_studies)


@pytest.fixture(scope="module")
def many_comparisons_output():
    """Twelve comparisons, two of whose file names differ only in case."""
    studies = simulate_sites(3, (*"bcdefghijk", "x-vs-y", "a"))
    for study in simulate_sites(3, ("y", "A"), outcome="MOOD-X-vs"):
        studies.append(replace(study, study_id=f"second-{study.study_id}"))
    html, files = render_project(studies, linked={"site-1"})
    pages = {path: text for path, text in files.items() if path.endswith(".html")}
    return {"index.html": html} | pages, files


@pytest.fixture(scope="module")
def many_studies_output():
    return render_project(simulate_sites(150))


def test_render_index_counts_studies_by_status(mixed_html):
    assert "4 finished" in mixed_html
    assert "1 failed" in mixed_html


@pytest.mark.parametrize(
    ("status", "expected"),
    [("counted", "1 counted"), ("skipped", "1 skipped"), ("summarised", "1 given")],
)
def test_render_index_counts_unfitted_studies_as_neither_finished_nor_failed(status, expected):
    html = render_html(simulate_sites(1), status=status)
    assert expected in html
    assert "1 failed" in html
    assert "finished" not in html


def test_render_index_links_only_studies_that_have_a_page(mixed_html):
    assert set(re.findall(r'href="(studies/[^"]*)"', mixed_html)) == {"studies/site-1.html"}


def test_render_index_links_pooled_distribution_only_if_it_has_a_page(mixed_studies, mixed_html):
    assert 'href="pooled/mood.html"' in mixed_html
    assert 'href="pooled/' not in render_html(mixed_studies)


def test_render_index_escapes_reasons_and_sets_config_keys_as_code(mixed_html):
    assert "Add &lt;99&gt; to <code>missing</code>." in mixed_html
    assert "Add <code>reference</code>" in mixed_html


def test_render_index_back_transforms_pooled_odds_ratio(mixed_studies, mixed_html):
    row = build_meta_tables(mixed_studies)["pooled"].filter(measure="lnOR").row(0, named=True)
    assert f"{math.exp(row['lower']):.2f} to {math.exp(row['upper']):.2f}" in mixed_html


def test_render_index_warns_of_few_studies(mixed_html):
    assert "With only 3 studies" in mixed_html


def test_render_index_puts_pooled_results_before_methods_and_studies(mixed_html):
    assert re.findall(r'<section id="(\w+)"', mixed_html) == ["meta", "methods", "studies"]


def test_render_index_shows_notice_of_outdated_study_at_the_top():
    html = render_html(simulate_sites(1), linked={"stale"}, extra_rows=[OUTDATED_ROW])
    notice = re.search(r'id="outdated">(.*?)</p>', html[: html.index("<nav>")], re.DOTALL)[1]
    assert '<a href="studies/stale.html">stale</a>' in notice
    assert "site-1" not in notice


def test_render_index_counts_outdated_study_apart_from_finished_and_failed():
    html = render_html(simulate_sites(1), extra_rows=[OUTDATED_ROW])
    assert re.findall(r"<p>(?:<b>)?(\d+ \w+)", html) == ["1 finished", "1 outdated"]
    assert 'class="box good"' not in html


@pytest.mark.parametrize("linked", [set(), {"stale"}])
def test_render_index_lists_outdated_study_with_status_and_reason(linked):
    html = render_html([], linked=linked, extra_rows=[OUTDATED_ROW])
    [row] = re.findall(r'<tr><th scope="row">.*</tr>', html)
    assert '<td class="status warn">outdated</td>' in row
    assert OUTDATED_ROW["reason"] in row
    assert ('href="studies/stale.html"' in row) == bool(linked)


def test_render_index_has_no_notice_without_outdated_study(mixed_html):
    assert "outdated" not in mixed_html


def test_render_index_reports_heterogeneity_of_opposite_effects():
    table = [[10, 30, 60], [60, 30, 10]]
    html = render_html([make_counted_study("up", table), make_counted_study("down", table[::-1])])
    assert "The studies differ by more than chance" in html
    assert "could go either way" in html


def test_render_index_has_no_figures_without_effects():
    html, files = render_project([])
    assert "No effects were exported" in html
    assert "<svg" not in html
    assert not files


def test_render_index_omits_prediction_interval_for_a_single_sample():
    html = render_html(simulate_sites(2, sample="shared"))
    assert ">Pooled</text>" in html
    assert ">A new study</text>" not in html
    assert "correlate at 0.5" in html


@pytest.mark.parametrize("suffix", ["by-year", "by-mode", "funnel", "leave-one-out"])
def test_render_index_writes_moderator_and_robustness_figures(moderated_output, suffix):
    assert f"meta/mood-b-vs-a-{suffix}.svg" in moderated_output[1]


def test_render_index_omits_funnel_plot_below_ten_studies(moderated_studies):
    _, files = render_project(moderated_studies[:9])
    assert not any("funnel" in path for path in files)


def test_render_index_reports_moderator_test(moderated_tables, moderated_output):
    test = moderated_tables["moderators"].filter(measure="SMD", moderator="mode").row(0, named=True)
    assert f"F(1, 10) = {test['f']:.2f}, p = {format_p_value(test['f_p'])}" in moderated_output[0]


def test_render_index_reports_egger_test(moderated_tables, moderated_output):
    p_value = moderated_tables["pooled"].filter(measure="SMD")["egger_p"].item()
    assert f"p = {format_p_value(p_value)})" in moderated_output[0]


def test_render_index_is_deterministic(moderated_studies, moderated_output):
    assert render_project(moderated_studies) == moderated_output


def test_render_index_gives_embedded_figures_unique_ids(moderated_output):
    ids = re.findall(r' id="([^"]+)"', moderated_output[0])
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ([[20, 20, 33], [30, 20, 20]], "No one study decides"),
        ([[60, 20, 9], [9, 20, 60]], "changes</b> on leaving out last."),
    ],
)
def test_render_index_names_pivotal_study(table, expected):
    studies = [make_counted_study(f"s{n}", [[20, 20, n], [30, 20, 20]]) for n in (30, 31, 32)]
    assert expected in render_html([*studies, make_counted_study("last", table)])


def test_render_index_keeps_labels_as_text():
    label = '<b>$10k\x01&"-$20k\uffff'
    studies = [
        make_counted_study(
            f"{label}{number}",
            [[1, 2], [3, number]],
            (label, "a"),
            moderators={label: f"{label}{number % 2}"},
        )
        for number in range(1, 5)
    ]
    html, files = render_project(studies)
    assert "<b>$" not in html
    assert len(files) == 7
    for path, svg in files.items():
        assert re.fullmatch(r"meta/[\w.-]+\.svg", path)
        assert any('<b>$10k &"-$20k' in row[0][1] for row in read_text_rows(svg).values())


def test_render_index_names_an_interaction_and_its_measures():
    factors = {"arm": ("b", "a", "b", "a"), "site": ("x", "x", "y", "y")}
    across = {"first": {"site": "x"}, "second": {"site": "y"}}
    contrasts = {"x": {"first": {"arm": "b"}, "second": {"arm": "a"}, "across": across}}
    studies = [
        make_counted_study(
            str(index),
            CellCounts.from_table(COUNT_TABLES[index] + COUNT_TABLES[index + 2], factors=factors),
            reference=None,
            contrasts=contrasts,
        )
        for index in range(2)
    ]
    html = render_html(studies)
    assert "[(b − a) at x] − [(b − a) at y]" in html
    assert "Ratio of SD ratios" in html


def test_render_index_embeds_a_compact_plot_of_many_studies(many_studies_output):
    html, _ = many_studies_output
    assert "are ranked by their estimates" in html
    assert len(html) < 150_000


def test_render_index_labels_all_of_many_studies_in_the_file(many_studies_output):
    _, files = many_studies_output
    assert files["meta/mood-b-vs-a-forest-SMD.svg"].count(">site-") == 150


def test_render_index_moves_comparisons_beyond_ten_to_separate_pages(many_comparisons_output):
    pages, _ = many_comparisons_output
    assert [text.count('aria-label="Forest plot') for text in pages.values()] == [10, 1, 1]
    assert len(pages["index.html"]) < 400_000


def test_render_index_gives_files_names_that_differ_beyond_case(many_comparisons_output):
    _, files = many_comparisons_output
    assert len(set(map(str.casefold, files))) == len(files) == 12 * 6 + 2


def test_render_index_links_exactly_the_files_that_it_returns(many_comparisons_output):
    pages, files = many_comparisons_output
    linked_paths = {
        unquote(link).removeprefix("" if path == "index.html" else "../")
        for path, text in pages.items()
        for link in re.findall(r'(?:href|src)="((?:\.\./)?meta/[^"]+)"', text)
    }
    assert linked_paths == set(files)


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 10**6), st.sampled_from([2, 3, 11]), st.booleans(), st.booleans())
def test_render_index_writes_no_nan_for_tiny_studies(seed, study_count, are_equal, share_samples):
    rng = np.random.default_rng(seed)
    tables = rng.multinomial(rng.integers(1, 7, (study_count, 2)), [0.6, 0.3, 0.1])
    studies = [
        make_counted_study(
            f"s{index}",
            tables[0 if are_equal else index],
            sample=str(index // 2 if share_samples else index),
            moderators={"x": str(index % 3), "y": "uv"[index % 2]},
        )
        for index in range(study_count)
    ]
    html, files = render_project(studies)
    for text in (html[: html.index("<script>")], *files.values()):
        assert not re.search(r"\b(nan|inf|None)\b", text)


def test_render_forest_plot_writes_numbers_in_each_study_row(moderated_tables, moderated_output):
    rows = read_text_rows(moderated_output[1][RATIO_FOREST_PATH]).values()
    cells_by_label = {row[0][1]: [text for _, text in row] for row in rows}
    for effect in moderated_tables["effects"].filter(measure="lnSDR").to_dicts():
        cells = cells_by_label[effect["study"]]
        ratio, lower, upper = (f"{math.exp(effect[key]):.2f}" for key in ("yi", "lower", "upper"))
        assert cells[1:3] == [str(effect["n1i"]), f"{effect['m1i']:.2f}"]
        assert cells[7:] == [ratio, f"{lower} to {upper}", f"{effect['weight']:.1%}"]


def test_render_forest_plot_aligns_intervals_with_rows_and_ticks(
    moderated_tables, moderated_output
):
    svg = moderated_output[1][RATIO_FOREST_PATH]
    rows = read_text_rows(svg)
    baselines = {row[0][1]: y for y, row in rows.items()}
    [ticks] = (row for row in rows.values() if re.fullmatch(r"[\d.]+", row[0][1]))
    assert len(ticks) > 2
    tick_values = [math.log(float(text)) for _, text in ticks]
    tick_xs = [x + measure_text_width(text) / 2 for x, text in ticks]
    axis = np.polyfit(tick_values, tick_xs, 1)

    paths = ElementTree.fromstring(svg).iter(f"{SVG_NAMESPACE}path")
    [path] = (path for path in paths if "stroke-width: 0.9" in path.get("style"))
    intervals = np.array(re.findall(r"[\d.]+", path.get("d")), float).reshape(-1, 4)
    for effect in moderated_tables["effects"].filter(measure="lnSDR").to_dicts():
        interval = intervals[abs(intervals[:, 1] - baselines[effect["study"]]).argmin()]
        expected = np.polyval(axis, [effect["lower"], effect["upper"]])
        assert interval[[0, 2]] == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(("text", "ems"), [("10.5", 3 * 0.636 + 0.318), ("東京", 2)])
def test_measure_text_width_uses_font_metrics(text, ems):
    assert measure_text_width(text) == pytest.approx(9 * ems, rel=0.01)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def phone_page(chromium):
    with chromium.new_page(viewport={"width": 375, "height": 700}) as page:
        yield page


@pytest.fixture
def index_url(tmp_path):
    studies = [make_counted_study(f"s{n}", [[n, 2], [2, 3]]) for n in (93, 993, 3)]
    path = tmp_path / "index.html"
    path.write_text(render_html(studies), encoding="utf-8")
    return path.as_uri()


@pytest.mark.browser
def test_index_page_sorts_numbers_with_missing_values_last(phone_page, index_url):
    phone_page.goto(index_url)
    for expected in (["s3", "s93", "s993", "broken"], ["s993", "s93", "s3", "broken"]):
        phone_page.get_by_role("button", name="Respondents").click()
        assert phone_page.locator("#studies tbody th").all_inner_texts() == expected


@pytest.mark.browser
def test_index_page_fits_the_width_of_a_phone(phone_page, index_url):
    phone_page.goto(index_url)
    assert phone_page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.browser
def test_index_page_makes_no_further_request_and_logs_no_error(phone_page, index_url):
    events = []
    for event_name in ("console", "pageerror", "request"):
        phone_page.on(event_name, lambda event: events.append(event))
    phone_page.goto(index_url)
    phone_page.get_by_role("button", name="Respondents").click()
    assert [event.url for event in events] == [index_url]
