import secrets
from typing import Self

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.utils.functional import cached_property

from banks.models import Bank, Key, Role
from memory.models import Memory
from reuse.notes.playbook_rules import PlaybookRule
from reuse.schemas import Answer, ParsedQuery
from trajectories.models import MAX_NAME_LENGTH, Trajectory
from trajectories.serialization import unpack_payload

# The values of `Recall.reason` for which a note was written.
SERVED, CONTROL, SHADOW = "matched", "control", "shadow"


def new_recall_id() -> str:
    return secrets.token_hex(8)


class RecallQuerySet(models.QuerySet["Recall"]):
    def accessible_to(self, key: Key) -> Self:
        """Filter to the recalls that `key` may check and report outcomes for."""
        in_bank = self.filter(bank_id=key.bank_id)
        return in_bank if key.has_role(Role.HARNESS) else in_bank.filter(key=key)


class Recall(models.Model):
    """A logged recall: the redacted query and its answer."""

    id = models.CharField(primary_key=True, max_length=32, default=new_recall_id, editable=False)
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="recalls", db_index=False)
    key = models.ForeignKey(Key, models.SET_NULL, null=True, related_name="+", db_index=False)
    created = models.DateTimeField(auto_now_add=True)
    task = models.TextField(help_text="A very long task is cut short here.")
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    reason = models.CharField(max_length=16)
    score = models.FloatField()
    memories = ArrayField(models.UUIDField(), default=list)
    tokens = models.PositiveIntegerField(default=0, help_text="The note's size, as estimated.")
    payload = models.BinaryField(help_text="With the note, even if that was withheld.")
    control_share = models.FloatField(default=0, help_text="The chance, at the time, that a note was withheld.")
    shadow = models.BooleanField(default=False)
    reported = models.JSONField(null=True, blank=True, help_text="The outcome posted for it, after redaction.")

    objects = RecallQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["bank", "created"], name="recalls_of_bank"),
            GinIndex(fields=["memories"], name="recalls_by_memory"),
        ]

    def __str__(self) -> str:
        return self.id

    @cached_property
    def query_and_answer(self) -> tuple[ParsedQuery, Answer]:
        return unpack_payload(self.payload, tuple[ParsedQuery, Answer])


class Objection(models.Model):
    """A check violation, including one suppressed by an experiment. It stores no argument values."""

    recall = models.ForeignKey(Recall, models.CASCADE, related_name="objections")
    created = models.DateTimeField(auto_now_add=True)
    tool = models.TextField(blank=True, help_text="Empty when the run asked to finish.")
    kind = models.CharField(max_length=16)
    param = models.TextField(blank=True)
    message = models.TextField()

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["recall", "tool", "kind", "param"], name="one_objection")]


class Trial(models.Model):
    """A bank's experiment policy. Without a row, every note is served."""

    bank = models.OneToOneField(Bank, models.CASCADE, primary_key=True, related_name="+")
    control_share = models.FloatField(default=0)
    shadow = models.BooleanField(default=False)


class Ledger(models.Model):
    """A bank's rollup checkpoint. Lock this row before writing the bank's Report, Record or Total rows."""

    bank = models.OneToOneField(Bank, models.CASCADE, primary_key=True, related_name="+")
    counted_until = models.DateTimeField(help_text="Earlier recalls are in the totals, and may leave the log.")
    surveyed = models.BigIntegerField(default=0, help_text="The newest run that memories have been compared with.")


class Adherence(models.TextChoices):
    FOLLOWED = "followed", "took every step"
    ADAPTED = "adapted", "skipped a look-up, and made every change"
    LEFT = "left", "left the note"
    IGNORED = "ignored", "tried none of its steps"


class Report(models.Model):
    """The outcome of one recall. It stores no text, and is retained after the Recall row is deleted."""

    id = models.CharField(primary_key=True, max_length=32, help_text="The recall's.")
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="+")
    asked = models.DateTimeField()
    asked_by = models.ForeignKey(Key, models.SET_NULL, null=True, related_name="+", db_index=False)
    reason = models.CharField(max_length=16)
    control_share = models.FloatField()

    # From the outcome posted for the recall.
    posted = models.BooleanField(null=True)
    posted_at = models.DateTimeField(null=True)
    posted_claim = models.BooleanField(null=True)

    # From the trajectory that references the recall.
    trajectory = models.ForeignKey(Trajectory, models.SET_NULL, null=True, related_name="reports")
    judged = models.BooleanField(null=True)
    judged_at = models.DateTimeField(null=True)
    run_claim = models.BooleanField(null=True)
    trusted = models.BooleanField(default=False, help_text="Whether the run rests on more than an agent's word.")
    adherence = models.CharField(max_length=16, choices=Adherence, blank=True)
    left_at = models.PositiveIntegerField(null=True, help_text="The first step of the note that it did not take.")
    steps = models.PositiveIntegerField(null=True)
    tokens = models.PositiveIntegerField(null=True)

    @property
    def success(self) -> bool | None:
        """The latest attested outcome, or None if there is none."""
        outcomes = [(self.posted_at, self.posted), (self.judged_at, self.judged)]
        return max(((timestamp, success) for timestamp, success in outcomes if timestamp), default=(None, None))[1]

    @property
    def claim(self) -> bool | None:
        """The outcome claimed by the agent, or None once there is an attested one."""
        if self.success is not None:
            return None
        return self.run_claim if self.posted_claim is None else self.posted_claim


class Use(models.Model):
    """Links a report to one of the memories that its note was built from."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="uses", db_index=False)
    report = models.ForeignKey(Report, models.CASCADE, related_name="uses")
    asked = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["memory", "asked"], name="uses_of_memory")]


class Record(models.Model):
    """A memory's counters. `successes` and `failures` count only attested outcomes."""

    memory = models.OneToOneField(Memory, models.CASCADE, primary_key=True, related_name="record")
    served = models.BigIntegerField(default=0)
    last_wanted = models.DateTimeField(null=True, help_text="When a note was last written from it.")
    successes = models.BigIntegerField(default=0)
    failures = models.BigIntegerField(default=0)
    claimed_successes = models.BigIntegerField(default=0)
    claimed_failures = models.BigIntegerField(default=0)
    followed = models.BigIntegerField(default=0)
    left = models.BigIntegerField(default=0)
    # Outcomes during an experiment, regardless of adherence.
    treated_successes = models.BigIntegerField(default=0)
    treated_failures = models.BigIntegerField(default=0)
    control_successes = models.BigIntegerField(default=0)
    control_failures = models.BigIntegerField(default=0)
    due = models.BooleanField(default=False, help_text="Its memory has yet to be judged by these figures.")
    fresh_start = models.DateTimeField(null=True, help_text="Earlier recalls cannot make it stale a second time.")

    class Meta:
        indexes = [models.Index(fields=["memory"], condition=models.Q(due=True), name="records_due")]


class Total(models.Model):
    """Recall and outcome counters for one bank, day, reason and control share."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="+", db_index=False)
    day = models.DateField(help_text="In UTC.")
    reason = models.CharField(max_length=16)
    control_share = models.FloatField()
    recalls = models.BigIntegerField(default=0)
    note_tokens = models.BigIntegerField(default=0)
    successes = models.BigIntegerField(default=0)
    failures = models.BigIntegerField(default=0)
    claimed_successes = models.BigIntegerField(default=0)
    claimed_failures = models.BigIntegerField(default=0)
    runs = models.BigIntegerField(default=0)
    steps = models.BigIntegerField(default=0)
    steps_squared = models.FloatField(default=0)
    tokens = models.BigIntegerField(default=0)
    tokens_squared = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["bank", "day", "reason", "control_share"], name="one_total")]


class Playbook(models.Model):
    """One version of the rules of a bank or scope. Versions are append-only, and the latest is active."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="playbooks", db_index=False)
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    version = models.PositiveIntegerField()
    source = models.JSONField()
    summary = models.TextField()
    author = models.TextField()
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-version"]
        constraints = [models.UniqueConstraint(fields=["bank", "scope", "version"], name="one_playbook_per_version")]

    @cached_property
    def rules(self) -> list[PlaybookRule]:
        return msgspec.convert(self.source, list[PlaybookRule])


class Improvement(models.Model):
    """One playbook optimization job. Its result takes effect only when a curator adopts it."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        FAILED = "failed"
        UNCHANGED = "unchanged"
        STAGED = "staged"
        ADOPTED = "adopted"
        DISCARDED = "discarded"

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="improvements")
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    report = models.JSONField(default=dict, blank=True, help_text="Saved after each edit, for live progress.")
    author = models.TextField()
    created = models.DateTimeField(auto_now_add=True)
    updated = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["-pk"]
