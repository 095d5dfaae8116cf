"""Builds the Django-independent components from the settings."""

import hmac
from functools import lru_cache

from django.conf import settings

from banks.models import Bank, Key
from trajectories.formats import ReadLimits
from trajectories.redaction import Redactor
from trajectories.redaction.erasing import Eraser, ValueDigest


def get_format_limits() -> ReadLimits:
    return ReadLimits(
        max_run_bytes=settings.MAX_RUN_BYTES, max_steps=settings.MAX_RUN_STEPS, max_depth=settings.MAX_NESTING
    )


def create_redactor() -> Redactor:
    return Redactor(settings.DIGEST_KEY)


_NOOP_ERASER = Eraser(b"", [])


def load_eraser(bank_id: int, key: Key | None = None) -> Eraser:
    """Returns the eraser for the bank's forgotten values. Passing a just-authenticated `key` saves a query."""
    erasure_count = key.bank.erasures if key else Bank.objects.values_list("erasures", flat=True).get(pk=bank_id)
    return get_eraser(bank_id, erasure_count)


def get_eraser(bank_id: int, erasure_count: int) -> Eraser:
    """Like `load_eraser`, for a caller that has just read `Bank.erasures`."""
    return _build_eraser(bank_id, erasure_count) if erasure_count else _NOOP_ERASER


@lru_cache(maxsize=100)
def _build_eraser(bank_id: int, erasure_count: int) -> Eraser:
    bank = Bank.objects.get(pk=bank_id)
    return Eraser(
        get_erasure_key(bank), [ValueDigest(row.digest, row.opening, row.words) for row in bank.forgotten.all()]
    )


def get_erasure_key(bank: Bank) -> bytes:
    return bytes.fromhex(toggle_seal(bank, bank.erasure_seal))


def toggle_seal(bank: Bank, hex_key: str) -> str:
    """Encrypts or decrypts `hex_key` by XOR, so that the database alone never reveals it, even after a restore."""
    pad = hmac.digest(settings.DIGEST_KEY, f"erasures of bank {bank.pk}".encode(), "sha256")
    return f"{int(hex_key, 16) ^ int.from_bytes(pad):064x}"
