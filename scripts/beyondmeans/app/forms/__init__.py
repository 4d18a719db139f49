"""Definitions of the form fields and the config keys that they set. Independent of Shiny."""
