"""Typed readers for environment variables. A malformed value aborts startup; an empty value counts as unset."""

import os
import secrets
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

MIN_SECRET_CHARS = 32


def get_str(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def get_int(name: str, default: int, minimum: int = 1) -> int:
    value = get_str(name, str(default))
    if not value.isdecimal() or int(value) < minimum:
        raise ImproperlyConfigured(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def get_choice(name: str, default: str, options: Collection[str]) -> str:
    value = get_str(name, default).lower()
    if value not in options:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return value


def get_bool(name: str) -> bool:
    return get_choice(name, "false", ("true", "false", "1", "0")) in ("true", "1")


def get_list(name: str) -> list[str]:
    return get_str(name).replace(",", " ").split()


def get_path(name: str, default: Path) -> Path:
    return Path(get_str(name, str(default))).expanduser().resolve()


def get_url(name: str, schemes: Collection[str]) -> str:
    value = get_str(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        # The message omits the value, which may contain a password.
        raise ImproperlyConfigured(f"{name} must begin with {' or '.join(f'{scheme}://' for scheme in schemes)}")
    return value


def get_secret(name: str, file: Path) -> str:
    """Return the variable `name` or, if it is unset, a random secret that is generated once and stored in `file`."""
    try:
        value = get_str(name) or _read_or_create_secret(file)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot write state to {file.parent}: {error.strerror}. Set TRODDEN_HOME to a writable directory."
        ) from error
    if len(value) < MIN_SECRET_CHARS:
        raise ImproperlyConfigured(
            f"{name if get_str(name) else file} must contain at least {MIN_SECRET_CHARS} characters."
        )
    return value


def _read_or_create_secret(file: Path) -> str:
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as temporary_file:
            temporary_file.write(secrets.token_urlsafe(48))
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            # os.link never overwrites, so concurrent processes all use the first process's secret.
            with suppress(FileExistsError):
                os.link(temporary_file.name, file)
    return file.read_text().strip()
