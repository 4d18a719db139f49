"""The matplotlib figures of a study's report. `catalog` lists them by file name."""
