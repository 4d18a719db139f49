"""The steps of an analysis as functions of in-memory data. The workflow and `analyze` call them."""
