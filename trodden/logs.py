"""Text and JSON log formatters. Exception messages may quote a run, so most are omitted, leaving type and stack."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import kombu.exceptions
import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError

# These messages describe the installation, not a run, and operators need them.
_LOGGABLE_ERRORS = (ImproperlyConfigured, OperationalError, psycopg.OperationalError, kombu.exceptions.OperationalError)


def describe_error(error: BaseException) -> str:
    name = type(error).__name__
    if isinstance(error, _LOGGABLE_ERRORS):
        # Keep only the first line: Postgres quotes the offending values on later lines.
        return f"{name}: {str(error).partition('\n')[0]}"
    return f"{name}: {error.strerror}" if isinstance(error, OSError) and error.strerror else name


def _list_causes(error: BaseException | None) -> list[dict[str, Any]]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return [{"error": describe_error(cause), "stack": _format_stack(cause)} for cause in causes]


def _format_stack(error: BaseException) -> list[str]:
    frames = traceback.walk_tb(error.__traceback__)
    return [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames]


def _build_entry(record: logging.LogRecord) -> dict[str, Any]:
    # Celery includes a failed task's exception in the message, so that message is replaced.
    task_context = record.args if record.name == "celery.app.trace" and record.exc_info else None
    entry = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": f"Task {task_context.get('name')} failed."
        if isinstance(task_context, dict)
        else record.getMessage(),
        **getattr(record, "fields", {}),
    }
    if record.exc_info:
        entry["causes"] = _list_causes(record.exc_info[1])
    return entry


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_build_entry(record), default=str)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _build_entry(record)
        prefix = " ".join([entry.pop("time"), entry.pop("level").upper(), f"{entry.pop('logger')}:"])
        message, causes = entry.pop("message"), entry.pop("causes", [])
        lines = [" ".join([prefix, message, *(f"{name}={value}" for name, value in entry.items())])]
        for cause in causes:
            lines += [f"  {cause['error']}", *(f"    {frame}" for frame in cause["stack"])]
        return "\n".join(lines)
