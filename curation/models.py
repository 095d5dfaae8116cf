from django.db import models
from django.utils import timezone

from banks.models import Bank
from memory.models import Memory
from trajectories.models import MAX_NAME_LENGTH


class ChangeAction(models.TextChoices):
    EDIT = "edit"
    PIN = "pin"
    REVIEW = "review"
    ARCHIVE = "archive"
    RESTORE = "restore"
    MERGE = "merge"
    SPLIT = "split"
    REVERT = "revert"
    PURGE = "purge"
    FORGET = "forget"
    POLICY = "policy"
    IMPORT = "import"


class Change(models.Model):
    """An audit log entry. The log is append-only, except that erasure may rewrite an entry's text."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="changes", db_index=False)
    created = models.DateTimeField("when", auto_now_add=True)
    author = models.TextField()
    act = models.CharField(max_length=16, choices=ChangeAction)
    summary = models.TextField()
    diff = models.TextField(blank=True)
    details = models.JSONField(default=dict, blank=True)
    reverts = models.OneToOneField("self", models.CASCADE, null=True, related_name="reverted_by")

    class Meta:
        verbose_name = "audit log entry"
        verbose_name_plural = "audit log"
        ordering = ["-pk"]
        indexes = [models.Index(fields=["bank", "id"], name="changes_of_bank")]

    def __str__(self) -> str:
        return self.summary


class Alteration(models.Model):
    """The fields of one memory that a change set, with their values before and after."""

    change = models.ForeignKey(Change, models.CASCADE, related_name="alterations")
    memory = models.ForeignKey(Memory, models.CASCADE, related_name="alterations")
    before = models.JSONField(default=dict)
    after = models.JSONField(default=dict)


class OutcomeCategory(models.TextChoices):
    FAILING = "failing", "More failures than successes"
    WORKING = "working", "At least as many successes as failures"
    UNTRIED = "untried", "No attested outcomes"


class Policy(models.Model):
    """Archives, once a day, the memories that meet all of its conditions. It never deletes."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="retention_policies", db_index=False)
    name = models.CharField(max_length=100)
    enabled = models.BooleanField(default=False, help_text="Until then it archives nothing. Try a dry run first.")

    reason = models.CharField("why stale", max_length=32, blank=True)
    record = models.CharField(max_length=16, choices=OutcomeCategory, blank=True)
    unused_days = models.PositiveSmallIntegerField(
        null=True, blank=True, help_text="Not recalled for this long, and at least as old."
    )
    tool = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    metadata = models.CharField(
        max_length=MAX_NAME_LENGTH, blank=True, help_text="KEY=VALUE, which all of its runs have."
    )

    last_run = models.DateTimeField(null=True, editable=False)
    last_archived = models.PositiveIntegerField("archived then", null=True, editable=False)

    class Meta:
        verbose_name = "retention policy"
        verbose_name_plural = "retention policies"
        constraints = [models.UniqueConstraint(fields=["bank", "name"], name="one_retention_policy_per_name")]

    def __str__(self) -> str:
        return self.name


class ErasureKind(models.TextChoices):
    VALUE = "value"
    SUBJECT = "subject"
    # Searches for all that the bank has forgotten, in data that was stored without today's matching.
    RESCAN = "rescan"


class Erasure(models.Model):
    """A request to forget a value or a subject, and its progress. It holds only keyed digests of what it erases."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="erasure_jobs")
    kind = models.CharField(max_length=16, choices=ErasureKind)
    digests = models.JSONField(default=list)
    author = models.TextField(blank=True, help_text="Moves to the audit log when the erasure finishes.")
    created = models.DateTimeField(auto_now_add=True)
    due_at = models.DateTimeField(null=True, default=timezone.now, help_text="Empty when it has finished.")
    error = models.TextField(blank=True, help_text="The type of the exception that failed the last batch.")
    state = models.JSONField(default=dict, help_text="The position of its scan, and the counts so far.")

    class Meta:
        indexes = [models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="erasure_due")]

    def __str__(self) -> str:
        return f"Erasure {self.pk}"
