"""Read-only summaries of banks and memories."""
