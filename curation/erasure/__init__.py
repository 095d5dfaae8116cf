"""Erases a subject or a value from a bank, and stores a keyed digest so that later data is filtered too."""

from curation.erasure.jobs import ErasureFailedError, get_progress, process_due_batch, run_to_completion
from curation.erasure.schemas import Findings, MatchedText, Progress, Target
from curation.erasure.services import forget_target, preview_erasure, start_erasure

__all__ = [
    "ErasureFailedError",
    "Findings",
    "MatchedText",
    "Progress",
    "Target",
    "forget_target",
    "get_progress",
    "preview_erasure",
    "process_due_batch",
    "run_to_completion",
    "start_erasure",
]
