"""Input and output: data file readers, and the storage of results."""
