"""Marks memories as stale when they stop working, and reinstates them. It never deletes a memory."""

from curation.staleness.reasons import STALE_REASONS, explain_staleness
from curation.staleness.services import (
    evaluate_due_memories,
    get_served_memories_using_tool,
    reinstate_confirmed_memories,
    reinstate_memories,
    retire_tool,
    sweep_bank,
    sync_missing_commands,
)

__all__ = [
    "STALE_REASONS",
    "explain_staleness",
    "evaluate_due_memories",
    "reinstate_memories",
    "retire_tool",
    "reinstate_confirmed_memories",
    "sweep_bank",
    "sync_missing_commands",
    "get_served_memories_using_tool",
]
