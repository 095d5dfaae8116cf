"""Infers what an export of format 1 lacks: the runs of each memory, and what the ids in its edits refer to."""

from curation.export.format_1.restoration import describe_exported_memories, restore_curation

__all__ = ["describe_exported_memories", "restore_curation"]
