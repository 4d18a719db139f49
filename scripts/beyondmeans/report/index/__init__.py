"""The index page: the pooled results with their figures, and the status of every study."""
