"""The pydantic schema of the config file, with one section for each stage, and its loader."""
