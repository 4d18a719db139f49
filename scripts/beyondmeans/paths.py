"""The layout of a project directory. All paths are relative to that directory.

A study key is `studies/ID`, or `pooled/ID` for the pooled distributions of an outcome.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

RESULTS = Path("results")
REPORTS = Path("reports")
LOGS = Path("logs/beyondmeans")
BACKUPS = Path("backups/beyondmeans")
CACHE = RESULTS / ".cache"
# Each manifest is kept twice, so that either `results` or `reports` can be deleted or copied alone.
MANIFEST_DIRECTORIES = (RESULTS / "manifests", REPORTS / "manifests")

SUMMARY = RESULTS / "summary.csv"
FINDINGS = RESULTS / "findings.csv"
INDEX = REPORTS / "index.html"
FINDINGS_DOCUMENT = REPORTS / "findings.docx"
INDEX_FILES = (SUMMARY, FINDINGS, INDEX, FINDINGS_DOCUMENT)

META = RESULTS / "meta"
METAFOR_SCRIPT = META / "metafor.R"
META_TABLES = (
    "effects",
    "vcov",
    "pooled",
    "left_out",
    "moderators",
    "moderator_fits",
    "leave_one_out",
)
META_FILES = (*(META / f"{name}.csv" for name in META_TABLES), METAFOR_SCRIPT)

STUDY_FILE = "study.json"
PERSON_LEVEL_FILE = "person_level.json"

# The workflow needs these names without the cost of importing the tables' schemas.
COUNT_TABLES = ("counts", "exclusions")
COMPARISON_TABLES = ("comparison", "verdict", "column_verdicts")
ESTIMATE_TABLES = (
    "diagnostics",
    "groups",
    "differences",
    "contrast_sides",
    "moderation",
    "moderation_curve",
    "distributions",
    "exceedance",
    "contrast_curves",
    "shift",
    "linear_means",
    "tukey",
    "predictive",
    "predictive_counts",
    "coefficients",
    "sensitivity",
)
STUDY_TABLES = (*COUNT_TABLES, *COMPARISON_TABLES, *ESTIMATE_TABLES, "power")

FIGURE_NAME_PATTERN = (
    r"(?:(?:adjusted-)?distributions|groups|linear-means|exceedance|course|moderation|differences"
    r"|tukey|comparison|predictive|(?:interaction|contrast|shift|matrix|power|chains)(?:-[^/]+)?)"
)
STUDY_KEY_PATTERN = r"(?:studies|pooled)/[^/]+"


@dataclass(frozen=True)
class StudyPaths:
    """The published files of the study with this study key."""

    study_key: str

    @property
    def directory(self) -> Path:
        return RESULTS / self.study_key

    @property
    def page(self) -> Path:
        return REPORTS / f"{self.study_key}.html"

    @property
    def figure_directory(self) -> Path:
        kind, _, study_id = self.study_key.partition("/")
        if kind == "studies":
            return REPORTS / "figures" / study_id
        return REPORTS / kind / "figures" / study_id


def _join_alternatives(texts: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, texts))})"


_STUDY_FILE_PATTERN = _join_alternatives([STUDY_FILE, *(f"{name}.csv" for name in STUDY_TABLES)])
RESULT_PATH_PATTERN = "|".join(
    [
        _join_alternatives(path.as_posix() for path in (*INDEX_FILES, *META_FILES)),
        rf"results/{STUDY_KEY_PATTERN}/(?:{_STUDY_FILE_PATTERN}|fits/(?:contrasts/)?[^/]+\.nc)",
        rf"reports/{STUDY_KEY_PATTERN}\.html",
        rf"reports/(?:pooled/)?figures/[^/]+/{FIGURE_NAME_PATTERN}\.svg",
    ]
)


def find_study_key(path: Path) -> str | None:
    """Return the key of the study that a result belongs to, or None for a project-level result.

    Args:
        path: A path that matches `RESULT_PATH_PATTERN`.
    """
    if path in (*INDEX_FILES, *META_FILES):
        return None
    if path.is_relative_to(RESULTS):
        return "/".join(path.parts[1:3])
    if path.suffix == ".html":
        return f"{path.parent.name}/{path.stem}"
    kind = "pooled" if path.is_relative_to(REPORTS / "pooled") else "studies"
    return f"{kind}/{path.parent.name}"
