"""Runs the `beyondmeans` command as `python -m beyondmeans`."""

from beyondmeans.cli import main

if __name__ == "__main__":
    main()
