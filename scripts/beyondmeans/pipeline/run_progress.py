"""The progress of a run, which the launcher writes and the application shows."""

from pydantic import BaseModel

from beyondmeans import paths

PROGRESS_FILE = paths.LOGS / "progress.json"


class WorkflowProgress(BaseModel):
    """What a run is doing, and its job counts, which are 0 until the studies are planned."""

    activity: str = ""
    completed_count: int = 0
    total_count: int = 0
