import base64
import secrets
from typing import Self

import msgspec
from django.core.validators import URLValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.functional import cached_property

from banks.models import Bank, Key, Role
from trajectories.run import Run
from trajectories.serialization import unpack_payload
from trajectories.verification import RunAnalysis
from trajectories.verification.rules import Rule

# Ids, scopes and subjects are indexed, and an index entry has to fit in a third of a page.
MAX_NAME_LENGTH = 500


class Status(models.TextChoices):
    PENDING = "pending"
    VERIFIED = "verified"
    REVIEW = "review"
    FAILED = "failed"
    REJECTED = "rejected"


class Queued(models.Model):
    """A work queue row. The row is the source of truth; a Celery message only wakes the worker."""

    due_at = models.DateTimeField(null=True, default=timezone.now, help_text="Empty when there is nothing to do.")
    attempts = models.PositiveSmallIntegerField(default=0)
    error = models.TextField(blank=True, help_text="Why the last attempt failed.")
    size = models.PositiveBigIntegerField(default=0, help_text="Bytes before compression.")

    class Meta:
        abstract = True


class Rescanned(models.Model):
    """A row that a background job redacts again while `redactor_version` is below the current one."""

    redactor_version = models.PositiveSmallIntegerField(default=0, db_default=0, editable=False)
    rescan_retry_at = models.DateTimeField(null=True, editable=False, help_text="Set while an attempt is unfinished.")

    class Meta:
        abstract = True


class RescanCursor(models.Model):
    """How far one redactor version has scanned a log table."""

    table = models.CharField(max_length=32)
    redactor_version = models.PositiveSmallIntegerField()
    last_id = models.CharField(max_length=32, default="0")
    finished = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table", "redactor_version"], name="one_cursor_per_version")]


class Trace(Queued, Rescanned):
    """The spans that one key has sent under one OpenTelemetry trace id."""

    key = models.ForeignKey(Key, models.CASCADE, related_name="traces")
    trace_id = models.CharField(max_length=32)
    has_root = models.BooleanField(default=False)
    updated = models.DateTimeField(default=timezone.now, help_text="When its latest span arrived.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["key", "trace_id"], name="one_trace_per_key")]
        indexes = [
            models.Index(fields=["key", "due_at"], condition=Q(due_at__isnull=False), name="trace_due_by_key"),
            models.Index(fields=["redactor_version", "id"], name="trace_rescan"),
        ]


class StoredSpan(models.Model):
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="spans", db_index=False)
    span_id = models.CharField(max_length=16)
    payload = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "span_id"], name="one_span_per_trace")]


class TrajectoryQuerySet(models.QuerySet["Trajectory"]):
    def current(self) -> Self:
        return self.filter(superseded=False)

    def with_payload(self) -> Self:
        """Loads the deferred `payload`, so that reading `run` costs no query per row."""
        return self.defer(None)

    def select_ids_within_limits(self, max_runs: int, max_bytes: int) -> list[int]:
        """Returns the ids of the first `max_runs` rows, skipping each that would take the total past `max_bytes`."""
        ids, remaining_bytes = [], max_bytes
        for pk, size in self.values_list("pk", "size")[:max_runs]:
            if size <= remaining_bytes:
                ids.append(pk)
                remaining_bytes -= size
        return ids

    def visible_to(self, key: Key) -> Self:
        bank_runs = self.filter(bank_id=key.bank_id)
        return bank_runs if key.has_role(Role.HARNESS) else bank_runs.filter(key=key)


class _DeferredPayloadManager(models.Manager["Trajectory"]):
    def get_queryset(self) -> models.QuerySet[Trajectory]:
        return super().get_queryset().defer("payload")


TrajectoryManager = _DeferredPayloadManager.from_queryset(TrajectoryQuerySet)


class Trajectory(Queued, Rescanned):
    """A stored, redacted run. Only erasure and a rescan for secrets edit its content."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="trajectories", db_index=False)
    external_id = models.CharField("id", max_length=MAX_NAME_LENGTH, help_text="The caller's id, or else the digest.")
    key = models.ForeignKey(Key, models.RESTRICT, null=True, related_name="trajectories", help_text="Empty for files.")
    trace = models.ForeignKey(Trace, models.SET_NULL, null=True, related_name="trajectories")
    digest = models.CharField(max_length=64)
    created = models.DateTimeField(auto_now_add=True)

    # Denormalized from the payload for lists and searches. `task` is truncated to MAX_TASK_CHARS.
    format = models.CharField(max_length=MAX_NAME_LENGTH)
    task = models.TextField()
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    subject = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    recall = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    metadata = models.JSONField(default=dict, blank=True)
    step_count = models.PositiveIntegerField()
    payload = models.BinaryField()

    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    superseded = models.BooleanField(default=False, help_text="A longer version counts in its place.")
    private_to = models.ForeignKey(
        Key, models.RESTRICT, null=True, related_name="+", help_text="The agent key that alone is served from it."
    )

    objects = TrajectoryManager()

    class Meta:
        verbose_name_plural = "trajectories"
        constraints = [
            models.UniqueConstraint(
                fields=["bank", "external_id"], condition=Q(superseded=False), name="one_current_run_per_id"
            )
        ]
        indexes = [
            models.Index(fields=["bank", "external_id"], name="trajectory_versions"),
            # Each ends in the id, so that a page of a list is read in order.
            models.Index(fields=["bank", "id"], name="trajectory_newest"),
            models.Index(fields=["bank", "status", "id"], condition=Q(superseded=False), name="trajectory_status"),
            models.Index(fields=["bank", "scope", "id"], condition=Q(superseded=False), name="trajectory_scope"),
            models.Index(fields=["bank", "step_count", "id"], condition=Q(superseded=False), name="trajectory_length"),
            models.Index(fields=["bank", "due_at", "id"], condition=Q(due_at__isnull=False), name="trajectory_queue"),
            models.Index(fields=["redactor_version", "id"], name="trajectory_rescan"),
            models.Index(fields=["digest"], condition=Q(trace__isnull=False), name="trajectory_of_trace"),
        ]

    def __str__(self) -> str:
        return self.external_id

    @cached_property
    def run(self) -> Run:
        return unpack_payload(self.payload, Run)


class Outcome(models.Model):
    """A reported success or failure of a run. Append-only."""

    trajectory = models.ForeignKey(Trajectory, models.CASCADE, related_name="outcomes")
    success = models.BooleanField()
    attested = models.BooleanField(help_text="False for an agent's claim about itself.")
    verifier = models.TextField(blank=True)
    evidence = models.TextField(blank=True)
    key = models.ForeignKey(Key, models.SET_NULL, null=True, related_name="+")
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]


class Verdict(models.Model):
    """A decision on a run's status. Append-only; the latest applies."""

    trajectory = models.ForeignKey(Trajectory, models.CASCADE, related_name="verdicts")
    status = models.CharField(max_length=16, choices=Status)
    findings = models.JSONField(default=list, help_text="Each has a `message`, and `steps` that show it.")
    author = models.CharField(max_length=200, blank=True, help_text="The curator. Empty when Trodden decided.")
    ruling = models.UUIDField(null=True, blank=True, help_text="Shared by the verdicts that a curator gave at once.")
    shared = models.BooleanField(default=False, help_text="It opened an agent's run to the whole bank.")
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["ruling"], condition=Q(ruling__isnull=False), name="verdicts_of_ruling")]

    @property
    def reasons(self) -> list[str]:
        return [finding["message"] for finding in self.findings]


class Assessment(models.Model):
    """The stored verification results of a run, so that queues and sibling comparisons do not load its payload."""

    trajectory = models.OneToOneField(Trajectory, models.CASCADE, primary_key=True, related_name="assessment")
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="+", db_index=False)
    task = models.BigIntegerField(null=True, help_text="Equal for runs of one task that the same keys may see.")
    packed = models.BinaryField(default=b"")
    failed = models.BooleanField(default=False)
    superseded = models.BooleanField(default=False)
    priority = models.FloatField(null=True, help_text="Higher is reviewed first. Empty when it waits for nobody.")
    flagged = models.BooleanField(
        default=False, help_text="Something speaks against it, so no group approval covers it."
    )
    procedure = models.CharField(max_length=12, blank=True, help_text="Equal for waiting runs that did the same.")
    title = models.TextField(blank=True, help_text="That procedure's.")

    class Meta:
        indexes = [
            models.Index(fields=["task", "trajectory"], condition=Q(superseded=False), name="runs_of_task"),
            models.Index(fields=["task", "trajectory"], condition=Q(failed=True), name="failures_of_task"),
            models.Index(
                fields=["bank", "-priority", "trajectory"], condition=Q(priority__isnull=False), name="review_queue"
            ),
            models.Index(fields=["bank", "procedure"], condition=Q(priority__isnull=False), name="review_groups"),
        ]

    @cached_property
    def analysis(self) -> RunAnalysis:
        return msgspec.msgpack.decode(self.packed, type=RunAnalysis)


class Consultation(models.Model):
    """The cached result of a webhook or the LLM judge, so that each is called once per run."""

    trajectory = models.ForeignKey(Trajectory, models.CASCADE, related_name="consultations")
    verifier = models.CharField(max_length=32, help_text="A digest of who was asked.")
    opinion = models.JSONField()


class RuleSet(models.Model):
    """One version of a bank's rules. Append-only; the latest is active."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="rule_sets", db_index=False)
    version = models.PositiveIntegerField()
    source = models.JSONField()
    author = models.CharField(max_length=200)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["version"]
        constraints = [models.UniqueConstraint(fields=["bank", "version"], name="one_rule_set_per_version")]

    @cached_property
    def rules(self) -> list[Rule]:
        return msgspec.convert(self.source, list[Rule])


class ReviewPolicy(models.Model):
    bank = models.OneToOneField(Bank, models.CASCADE, primary_key=True, related_name="review_policy")
    hold_new_changes = models.BooleanField(default=False, help_text="New procedures that change something wait.")


def new_webhook_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


class Webhook(models.Model):
    """A team's own verifier. The server posts runs to `url`, so only an administrator may set it."""

    bank = models.OneToOneField(Bank, models.CASCADE, related_name="webhook")
    url = models.CharField("address", max_length=2000, validators=[URLValidator(["http", "https"])])
    secret = models.CharField(max_length=64, default=new_webhook_secret, editable=False)

    def __str__(self) -> str:
        return f"The verifier of {self.bank}"
