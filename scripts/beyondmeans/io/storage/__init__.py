"""Storage of results: file formats, migrations and safe publication."""
