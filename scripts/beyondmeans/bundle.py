"""Locations of the files that are not Python: inside the wheel, or at the top of a checkout."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent

_ROOT = PACKAGE_DIRECTORY / "_bundle"
if not _ROOT.is_dir():
    _ROOT = PACKAGE_DIRECTORY.parents[1]

EXAMPLE_DIRECTORY = _ROOT / "config"
STAN_DIRECTORY = _ROOT / "stan"
TEMPLATE_DIRECTORY = _ROOT / "reports" / "templates"
WORKFLOW = _ROOT / "workflow"
CONFIG_SCHEMA = WORKFLOW / "schemas" / "config.schema.json"


def list_example_files() -> list[Path]:
    """Return the config and the data files of the example project."""
    return sorted(path for path in EXAMPLE_DIRECTORY.iterdir() if path.suffix in (".yaml", ".csv"))
