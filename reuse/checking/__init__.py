"""Checks whether a run may make a call or finish."""

from reuse.checking.schemas import CheckAnswer, CheckQuery
from reuse.checking.services import run_check

__all__ = ["CheckAnswer", "CheckQuery", "run_check"]
