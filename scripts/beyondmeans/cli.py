"""The `beyondmeans` command. Each subcommand imports only what it needs, to start quickly."""

import argparse
import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from beyondmeans import bundle
from beyondmeans.errors import BeyondMeansError

DEFAULT_CONFIG = Path("config/config.yaml")


def _run_workflow(config_path: Path, snakemake_arguments: list[str]) -> int:
    from beyondmeans.config.loader import load_config

    load_config(config_path)  # an invalid config is reported before any file is written

    from beyondmeans.pipeline.launcher import run_workflow

    return run_workflow(config_path, snakemake_arguments)


def _serve_app(directory: Path | None, port: int, open_browser: bool) -> int:
    from beyondmeans.app.serve import serve_app

    serve_app(directory, port, open_browser)
    return 0


def _check_studies(config_path: Path) -> int:
    from beyondmeans.config.loader import load_config
    from beyondmeans.preprocessing.entry import preprocess_files
    from beyondmeans.report.terminal import format_check_summary
    from beyondmeans.steps.study_plan import plan_studies

    entries = load_config(config_path)
    exit_status = 0
    for _, results in plan_studies(entries, map(preprocess_files, entries.values())):
        print(format_check_summary(results.study_id, results.preprocessing), end="\n\n", flush=True)
        if results.failure is not None:
            exit_status = 1
    return exit_status


def _validate_absent(path: Path) -> None:
    if path.exists():
        raise BeyondMeansError(f"{path} exists already. Move it away, or use another directory.")


def _create_config_directory() -> None:
    """Create the directory, with the JSON Schema from which editors complete keys."""
    DEFAULT_CONFIG.parent.mkdir(exist_ok=True)
    schema_path = DEFAULT_CONFIG.with_name(bundle.CONFIG_SCHEMA.name)
    if not schema_path.exists():
        shutil.copyfile(bundle.CONFIG_SCHEMA, schema_path)


def _write_draft_config(data_path: Path) -> int:
    from beyondmeans.preprocessing.inference.config_draft import draft_config

    _validate_absent(DEFAULT_CONFIG)
    draft = draft_config(data_path, DEFAULT_CONFIG.parent)
    _create_config_directory()
    schema_comment = f"# yaml-language-server: $schema={bundle.CONFIG_SCHEMA.name}\n"
    DEFAULT_CONFIG.write_text(schema_comment + draft, encoding="utf-8")
    print(f"Wrote a draft, {DEFAULT_CONFIG}. Edit it, then try `beyondmeans check`.")
    return 0


def _write_example() -> int:
    targets = {
        source: DEFAULT_CONFIG.parent / source.name for source in bundle.list_example_files()
    }
    for target in (DEFAULT_CONFIG, *targets.values()):
        _validate_absent(target)
    _create_config_directory()
    for source, target in targets.items():
        shutil.copyfile(source, target)
    print(f"Wrote the example, {DEFAULT_CONFIG}. Run it with `beyondmeans run`.")
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="beyondmeans", description="Compare groups on Likert scale scores."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('beyondmeans')}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="analyse every study of a config",
        epilog="Arguments after -- go to Snakemake: `-- meta`, `-- --profile slurm`.",
    )
    check = commands.add_parser("check", help="read and score every study, and fit nothing")
    for command in (run, check):
        command.add_argument(
            "config", type=Path, nargs="?", default=DEFAULT_CONFIG, help="default: %(default)s"
        )
    init = commands.add_parser("init", help=f"write {DEFAULT_CONFIG}")
    init.add_argument("data", type=Path, nargs="?", help="draft it for this file, not the example")
    app = commands.add_parser("app", help="describe studies, run them and read them in the browser")
    app.add_argument(
        "directory", type=Path, nargs="?", help="a project, or a directory of projects"
    )
    app.add_argument("--port", type=int, default=0, metavar="N", help="default: a free one")
    app.add_argument("--no-browser", action="store_true", help="only print the address")
    return parser


def _run_command(options: argparse.Namespace, snakemake_arguments: list[str]) -> int:
    match options.command:
        case "run":
            return _run_workflow(options.config, snakemake_arguments)
        case "check":
            return _check_studies(options.config)
        case "app":
            return _serve_app(options.directory, options.port, not options.no_browser)
        case "init" if options.data:
            return _write_draft_config(options.data)
        case _:
            return _write_example()


def main() -> None:
    """Run the command line, and exit. Expected errors are printed without a traceback."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    options = _build_parser().parse_args(arguments[:separator_index])
    try:
        sys.exit(_run_command(options, arguments[separator_index + 1 :]))
    except (BeyondMeansError, PermissionError) as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # the reader of the output, such as `head`, has exited
        os._exit(1)
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes the run.")
