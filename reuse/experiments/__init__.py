"""Control groups, shadow mode and the measured effect of notes."""
