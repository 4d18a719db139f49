"""HTML pages, figures and terminal text. They present result tables and compute no statistics."""
