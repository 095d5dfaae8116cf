"""Removes the secrets of one stored run from it, its earlier versions and the rows that quote them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from django.utils import timezone
from msgspec.structs import replace

from banks.models import Move
from curation.rescanning.logs import rewrite_recall
from memory.models import Derivation
from reuse.models import Recall
from trajectories.factories import create_redactor
from trajectories.ingestion.deduplication import compute_prefix_digests, covers_run
from trajectories.ingestion.run_store import build_content_fields
from trajectories.ingestion.span_store import rewrite_spans
from trajectories.models import Assessment, Trace, Trajectory
from trajectories.redaction import MARKER
from trajectories.redaction.redactor import get_run_content, replace_in_run
from trajectories.run import Run
from trajectories.serialization import sanitize_for_storage, unpack_payload
from trajectories.verdicts.same_task_runs import compute_task_key
from trajectories.verification import analyze_run
from trajectories.work_queue import mark_due

type Transform = Callable[[Any], Any]

# An earlier version under another id is searched among this many of the runs stored before the longer one.
_PREFIX_SEARCH_RUNS = 5000
_MAX_PREFIX_CANDIDATES = 50


def _get_markers(run: Run) -> set[str]:
    return set(MARKER.findall(msgspec.json.encode(run).decode()))


def find_runs_without_secrets(run_ids: list[int]) -> set[int]:
    """The common case, which needs no lock and a constant number of queries."""
    redactor, clean_ids = create_redactor(), set()
    rows = Trajectory.objects.with_payload().filter(pk__in=run_ids)
    for row in rows.prefetch_related("outcomes", "verdicts", "consultations"):
        # `rescan_run` raises the same error, and its caller handles it.
        with suppress(Exception):
            texts = [
                *([outcome.verifier, outcome.evidence] for outcome in row.outcomes.all()),
                *(verdict.findings for verdict in row.verdicts.all()),
                *(consultation.opinion for consultation in row.consultations.all()),
            ]
            if (
                not _get_markers(row.run)
                and redactor.redact_run(row.run) == row.run
                and redactor.redact_value(texts) == texts
            ):
                clean_ids.add(row.pk)
    return clean_ids


def rescan_run(pk: int) -> None:
    """Call it in a transaction. Statuses do not change."""
    if (row := Trajectory.objects.with_payload().filter(pk=pk).first()) is None:
        return
    redactor = create_redactor()
    version_ids = [*_find_earlier_version_ids(row, redactor.redact_run(row.run)), pk]
    versions = Trajectory.objects.with_payload().filter(pk__in=version_ids).order_by("pk")
    traces = list(Trace.objects.filter(pk__in=versions.values("trace")).select_for_update(no_key=True).order_by("pk"))
    if pk not in versions.select_for_update(no_key=True).values_list("pk", flat=True):
        return
    row = versions.get(pk=pk)
    run = redactor.redact_run(row.run)
    markers = _get_markers(run)
    earlier_versions = versions.exclude(pk=pk)
    # The rescan of the previous version removes the secrets that it knew from the versions before it.
    previous = earlier_versions.last()
    new_markers = markers - _get_markers(previous.run) if previous else markers

    _rewrite_run(row, run, partial(_redact_value, markers))
    if not new_markers:
        return
    for trace in traces:
        rewrite_spans(trace, partial(_redact_value, new_markers))
    # Newest first. A version repeats most of the next one, so only its other texts are searched for secrets.
    searched_steps: set[bytes] = set()
    replacers = []
    for version in earlier_versions.reverse().iterator(5):
        run = version.run
        new_steps = {
            encoded: step for step in run.steps if (encoded := msgspec.json.encode(step)) not in searched_steps
        }
        searched_steps.update(new_steps)
        content = get_run_content(replace(run, steps=list(new_steps.values())))
        if replacer := redactor.recover_secrets(content, new_markers):
            replacers.append(replacer)
        for replacer in replacers:
            run = replace_in_run(replacer, run)
        _rewrite_run(version, run, partial(_redact_value, new_markers))


def _redact_value(markers: set[str], value: Any) -> Any:
    redactor = create_redactor()
    replacer = redactor.recover_secrets(value, markers)
    return redactor.redact_value(replacer.replace_value(value) if replacer else value)


def _find_earlier_version_ids(row: Trajectory, run: Run) -> list[int]:
    earlier_rows = Trajectory.objects.filter(bank_id=row.bank_id, pk__lt=row.pk)
    version_ids = set(earlier_rows.filter(external_id=row.external_id).values_list("pk", flat=True))
    if (row.trace_id or not run.id) and _get_markers(run):
        # Its prefix has another id, and a digest that matches no prefix once the secret is replaced.
        task_start = sanitize_for_storage(MARKER.split(run.task, maxsplit=1)[0].partition("\n")[0][:200])
        candidates = earlier_rows.filter(
            task__startswith=task_start,
            pk__in=earlier_rows.order_by("-pk").values("pk")[:_PREFIX_SEARCH_RUNS],
            key=row.key_id,
            scope=row.scope,
            step_count__lte=row.step_count,
        )
        for pk, payload in candidates.order_by("-pk").values_list("pk", "payload")[:_MAX_PREFIX_CANDIDATES].iterator(5):
            if covers_run(run, unpack_payload(payload, Run)):
                version_ids.add(pk)
    return sorted(version_ids)


def _rewrite_run(row: Trajectory, run: Run, transform: Transform) -> None:
    _rewrite_quotations(row, transform)
    # Restoring an export redacts the payload and keeps the digest, so the digest can be outdated on its own.
    content_digest = compute_prefix_digests(run)[-1]
    digest = row.digest[: -len(content_digest)] + content_digest
    if run == row.run and (digest == row.digest or not _get_markers(run)):
        return
    # The id that an import would now assign. The old digest would also let someone verify a guess of the secret.
    external_id = row.external_id.replace(row.digest, digest)
    stored_row = Trajectory.objects.filter(pk=row.pk)
    duplicates = Trajectory.objects.current().filter(bank_id=row.bank_id, external_id=external_id).exclude(pk=row.pk)
    if not row.superseded and duplicates.exists():
        mark_due(stored_row, superseded=True)
    stored_row.update(external_id=external_id, digest=digest, **build_content_fields(run))
    Move.objects.filter(bank_id=row.bank_id, run=row.external_id).update(run=external_id)
    _update_assessment(stored_row.get(), run, transform)
    # Version 0 is outdated, so the re-derivation job rebuilds the memories and hints that quote the run.
    Derivation.objects.update_or_create(
        trajectory_id=row.pk, defaults={"compiler_version": 0, "attempts": 0, "retry_at": timezone.now()}
    )


def _rewrite_quotations(row: Trajectory, transform: Transform) -> None:
    for outcome in row.outcomes.all():
        verifier, evidence = transform([outcome.verifier, outcome.evidence])
        if (verifier, evidence) != (outcome.verifier, outcome.evidence):
            row.outcomes.filter(pk=outcome.pk).update(verifier=verifier, evidence=evidence)
    for verdict in row.verdicts.all():
        if (findings := _transform_messages(verdict.findings, transform)) != verdict.findings:
            row.verdicts.filter(pk=verdict.pk).update(findings=findings)
    for consultation in row.consultations.all():
        if (opinion := _transform_messages(consultation.opinion, transform)) != consultation.opinion:
            row.consultations.filter(pk=consultation.pk).update(opinion=opinion)
    if row.recall:
        for recall in Recall.objects.filter(bank_id=row.bank_id, pk=row.recall).select_for_update(no_key=True):
            rewrite_recall(recall, transform)


def _transform_messages(value: Any, transform: Transform) -> Any:
    """Leaves keys, enum values and step numbers unchanged, since a short secret could equal one."""
    if isinstance(value, list):
        return [_transform_messages(item, transform) for item in value]
    if isinstance(value, dict):
        return {key: _transform_messages(item, transform) for key, item in value.items()}
    return transform(value) if isinstance(value, str) and not value.isalpha() else value


def _update_assessment(row: Trajectory, run: Run, transform: Transform) -> None:
    """Replaces the checksums of the old text. The findings stay, since the verdict rests on them."""
    assessments = Assessment.objects.filter(pk=row.pk, task__isnull=False)
    for assessment in assessments:
        old_analysis = assessment.analysis
        findings = [replace(finding, message=transform(finding.message)) for finding in old_analysis.findings]
        analysis = replace(analyze_run(run), findings=findings, signals=old_analysis.signals)
        assessments.update(task=compute_task_key(row, analysis.task), packed=msgspec.msgpack.encode(analysis))
