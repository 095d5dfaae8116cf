from django.dispatch import Signal

# Sent with `memory` and `successor`, both locked, when `successor` has taken over the edits of `memory`.
memory_inherited = Signal()
# Sent with `memory` and `successor`, both locked, when re-derivation has moved the last run out of `memory`.
memory_replaced = Signal()
# Sent with `memory`. Receivers return every list of edits that a revert could restore.
past_edits_requested = Signal()
