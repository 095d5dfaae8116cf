"""The version of the code that derives memories from runs."""

# Increment it with any change to what `distil`, `merge` or `hints` derive from a run. Workers then re-derive every run.
COMPILER_VERSION = 4
