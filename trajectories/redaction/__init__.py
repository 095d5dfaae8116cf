"""Replaces secrets with keyed digests, so that equal values remain equal across the steps of a run."""

from trajectories.redaction.redactor import Redactor
from trajectories.redaction.replace import MARKER

__all__ = ["MARKER", "Redactor"]
