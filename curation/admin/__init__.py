"""Pruning, retention, forgetting and the audit log in the Django admin."""

from curation.admin import changes, forgetting, memories, policies

__all__ = ["changes", "forgetting", "memories", "policies"]
