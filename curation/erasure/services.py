import msgspec
from django.db import transaction
from django.db.models import F

from banks.errors import RequestRefusedError, VersionConflictError
from banks.locks import BankLock, acquire_bank_lock
from banks.models import Bank, Forgotten
from curation.audit import change_log
from curation.erasure.jobs import run_to_completion
from curation.erasure.schemas import Findings, Target
from curation.erasure.sweep import ErasureSweep, create_sweep_state, get_max_run_id
from curation.models import Erasure, ErasureKind
from trajectories.analysis.language.words import is_dictionary_word
from trajectories.factories import create_redactor, get_erasure_key
from trajectories.models import MAX_NAME_LENGTH
from trajectories.redaction import MARKER
from trajectories.redaction.erasing import (
    Eraser,
    RecordingEraser,
    ValueDigest,
    compute_subject_digest,
    compute_value_digest,
    split_words,
)
from trajectories.serialization import sanitize_for_storage

_MIN_VALUE_BYTES = 3


def preview_erasure(*, bank: Bank, target: Target) -> Findings:
    """Scans the whole bank without writing. Raises RequestRefusedError."""
    digests, state = _compute_digests(bank, target), create_sweep_state(bank)
    sweep = ErasureSweep(bank, RecordingEraser(get_erasure_key(bank), digests), state, write=False)
    while state.tables:
        sweep.process_batch()
    return Findings(
        places=state.places,
        runs=sweep.listed_run_ids,
        token=change_log.compute_fingerprint(digests),
        verdict_changes=state.get_verdict_changes(),
        verdict_change_count=state.rejected_run_count,
        matches=sweep.matches,
        similar=sweep.similar,
    )


def start_erasure(*, bank: Bank, target: Target, author: str, token: str) -> Erasure:
    """Filters `target` from new data at once, and queues the scan of stored data, unless one is unfinished."""
    digests = _compute_digests(bank, target)
    if token != change_log.compute_fingerprint(digests):
        raise VersionConflictError("`token` does not come from a preview of this subject or value.")
    stored_digests = [list(digest) for digest in digests]
    # Counted before the lock is taken, since it blocks ingestion.
    state = create_sweep_state(bank)
    with transaction.atomic():
        acquire_bank_lock(BankLock.ERASURES, bank.pk, exclusive=True)
        if unfinished_job := bank.erasure_jobs.filter(digests=stored_digests, due_at__isnull=False).first():
            return unfinished_job
        Forgotten.objects.bulk_create(
            [
                Forgotten(bank=bank, digest=entry.digest, opening=entry.first_word_digest, words=entry.word_count)
                for entry in digests
            ],
            ignore_conflicts=True,
        )
        Bank.objects.filter(pk=bank.pk).update(erasures=F("erasures") + 1)
        state.max_run_id = get_max_run_id(bank)
        return Erasure.objects.create(
            bank=bank,
            kind=ErasureKind.SUBJECT if target.subject else ErasureKind.VALUE,
            digests=stored_digests,
            author=sanitize_for_storage(Eraser(get_erasure_key(bank), digests).erase(author)),
            state=msgspec.to_builtins(state),
        )


def forget_target(*, bank: Bank, target: Target, author: str, token: str) -> Findings:
    """Starts an erasure and returns when it has finished. Call it outside a transaction."""
    return run_to_completion(start_erasure(bank=bank, target=target, author=author, token=token))


def _compute_digests(bank: Bank, target: Target) -> list[ValueDigest]:
    bank.refresh_from_db()
    text, key = (target.subject or target.value).strip(), get_erasure_key(bank)
    if bool(target.subject) == bool(target.value) or not text:
        raise RequestRefusedError("Give exactly one of `subject` and `value`.")
    if len(text) > MAX_NAME_LENGTH:
        raise RequestRefusedError(f"The subject or value has {len(text):,} characters; the limit is {MAX_NAME_LENGTH}.")
    rejection_reason, words = _get_rejection_reason(text), split_words(text)
    is_word = len(words) == 1 and is_dictionary_word(words[0])
    if target.value:
        if rejection_reason:
            raise RequestRefusedError(rejection_reason)
        return [compute_value_digest(key, text, skip_sentences=is_word and not text.islower())]
    value_digests = [] if rejection_reason else [compute_value_digest(key, text, skip_sentences=is_word)]
    # A run's subject may have been redacted, or erased as a value, before it is compared.
    forms = dict.fromkeys([text, create_redactor().redact_text(text), Eraser(key, value_digests).erase(text)])
    return [*(compute_subject_digest(key, form) for form in forms), *value_digests]


def _get_rejection_reason(value: str) -> str:
    """The reason why `value` cannot be erased safely, or "" if it can."""
    if MARKER.search(value):
        return "`value` contains a redaction marker; the text that it replaced is already erased."
    if len("".join(split_words(value)).encode()) < _MIN_VALUE_BYTES:
        return f"`value` needs at least {_MIN_VALUE_BYTES} letters or digits, or it would match unrelated text."
    return ""
