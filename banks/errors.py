"""Errors that services of every layer raise. The API and the pages each map them in one place."""


class RequestRefusedError(Exception):
    """A service rejected a request. The message is shown to the caller."""


class VersionConflictError(RequestRefusedError):
    """The stored state has changed since the version that the caller read."""
