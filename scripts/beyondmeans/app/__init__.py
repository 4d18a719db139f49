"""The browser application: a Shiny front end that edits a config and runs the pipeline."""
