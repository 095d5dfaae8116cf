"""Connects an agent to a Trodden server."""

from trodden_client.api import Api
from trodden_client.responses import Check, Note, Outcome, Problem, Recall, Stored
from trodden_client.tasks import AsyncTask, AsyncTrodden, Task, Trodden
from trodden_client.transport import TroddenError

__all__ = [
    "Api",
    "AsyncTask",
    "AsyncTrodden",
    "Check",
    "Note",
    "Outcome",
    "Problem",
    "Recall",
    "Stored",
    "Task",
    "Trodden",
    "TroddenError",
]
