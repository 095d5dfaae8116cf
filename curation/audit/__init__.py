"""The audit log of curators' changes, and reverting them."""

from curation.audit import history_transfer  # noqa: F401  (connects its signal receivers)
