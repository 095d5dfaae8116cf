from typing import Self

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.utils import timezone
from django.utils.functional import cached_property
from pgvector.django import HalfVectorField

from banks.models import Bank, Key
from memory import compiler_version
from memory.consolidation.edit_anchors import EditAnchors
from memory.consolidation.merge import CompiledMemory, RunProcedure
from trajectories.models import MAX_NAME_LENGTH, Trajectory


class MemoryState(models.TextChoices):
    """Only active memories are served."""

    ACTIVE = "active"
    HELD = "held"
    STALE = "stale"
    ARCHIVED = "archived"


class MemoryQuerySet(models.QuerySet["Memory"]):
    def with_runs(self) -> Self:
        """Memories that have at least one verified run."""
        return self.filter(runs__gt=0)

    def served(self) -> Self:
        return self.with_runs().filter(state=MemoryState.ACTIVE)


class Memory(models.Model):
    """One procedure. The row is kept when `runs` drops to 0, so its id and state persist if the procedure recurs."""

    id = models.UUIDField(primary_key=True, editable=False, help_text="Derived from the procedure and who may see it.")
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="memories")
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    private_to = models.ForeignKey(Key, models.CASCADE, null=True, related_name="+")
    state = models.CharField(max_length=16, choices=MemoryState, default=MemoryState.ACTIVE)
    merged_into = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    created = models.DateTimeField(auto_now_add=True)

    state_reason = models.CharField(max_length=32, blank=True, help_text="Why it is not active, or is flagged.")
    state_evidence = models.JSONField(default=dict, blank=True)

    # Set by curators.
    edits = models.JSONField(default=list, blank=True)
    edit_anchors = models.JSONField(null=True, blank=True, help_text="What the ids in its edits refer to.")
    overridden_edits = models.JSONField(default=list, blank=True, help_text="Lost when two memories became one.")
    pinned = models.BooleanField(default=False, help_text="Never archived by a policy, and preferred in a close call.")
    reviewed = models.DateTimeField(null=True, blank=True)

    # Derived from outcomes.
    standing = models.FloatField(default=0, help_text="Added to the log-odds by which likely memories are ranked.")
    lessons = models.JSONField(default=list, blank=True, help_text="Pitfalls learned from failed runs.")

    # Derived from the runs.
    unplaced_edits = models.JSONField(default=list, blank=True, help_text="Edits whose step, value or line is gone.")
    runs = models.PositiveIntegerField(default=0)
    title = models.TextField(blank=True)
    use_for = models.TextField(blank=True, db_default="", help_text="The kind of request that it serves.")
    tools = ArrayField(models.TextField(), default=list)
    changes = models.BooleanField(default=False, help_text="Whether following it changes anything.")
    packed = models.BinaryField(default=b"")
    revision = models.CharField(max_length=16, blank=True, help_text="A digest of the compiled procedure.")
    updated = models.DateTimeField(auto_now=True)

    objects = MemoryQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "memories"
        indexes = [
            models.Index(fields=["bank", "state"], condition=~models.Q(state="active"), name="memories_not_served")
        ]

    def __str__(self) -> str:
        return self.title

    @cached_property
    def compiled(self) -> CompiledMemory:
        return msgspec.msgpack.decode(self.packed, type=CompiledMemory)

    def get_anchors(self) -> EditAnchors:
        return msgspec.convert(self.edit_anchors or {}, EditAnchors)


class MemoryAlias(models.Model):
    """The id that a later compiler derives for a memory. The memory keeps its own, because a `Move` names it."""

    id = models.UUIDField(primary_key=True, editable=False)
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="+")
    memory = models.ForeignKey(Memory, models.CASCADE, related_name="+")


class Contribution(models.Model):
    """One procedure of one verified run. A memory is compiled from its first `SAMPLE_SIZE` by `rank`."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="contributions", db_index=False)
    trajectory = models.ForeignKey(Trajectory, models.CASCADE, related_name="contributions")
    origin = models.UUIDField(null=True, help_text="Its memory before merges and splits, if that is another.")
    # A prefix of the run's digest, so the sample does not depend on the order in which runs arrive.
    rank = models.CharField(max_length=32)
    packed = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["memory", "rank"], name="contribution_sample")]

    @cached_property
    def run_procedure(self) -> RunProcedure:
        return msgspec.msgpack.decode(self.packed, type=RunProcedure)


class Vector(models.Model):
    """The embedding of one contribution's request by one model. `id` determines `packed`, so it can be cached."""

    id = models.UUIDField(primary_key=True, editable=False, help_text="Derived from the rest of the row.")
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="+", db_index=False)
    # Denormalized from the memory, so that a search filters by access scope without a join.
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    private_to = models.ForeignKey(Key, models.CASCADE, null=True, related_name="+", db_index=False)
    served = models.BooleanField()
    memory = models.ForeignKey(Memory, models.CASCADE, related_name="vectors")
    contribution = models.ForeignKey(Contribution, models.CASCADE, related_name="vectors")
    model = models.CharField(max_length=200)
    embedding = HalfVectorField()
    packed = models.BinaryField()

    class Meta:
        indexes = [
            models.Index(fields=["bank", "scope"], name="vectors_of_bank"),
            models.Index(fields=["bank", "model"], name="models_of_bank"),
        ]


class Rereading(models.Model):
    """The reranker's embedding of a vector's request. An idle worker fills in `model` and `packed`."""

    vector = models.OneToOneField(Vector, models.CASCADE, primary_key=True, related_name="+")
    model = models.CharField(max_length=200, blank=True)
    packed = models.BinaryField(default=b"")

    class Meta:
        indexes = [models.Index(fields=["model"], name="rereadings_by_model")]


class OldValues(models.Model):
    """Digests of a verified run's source values: those in its messages, arguments and tool results."""

    trajectory = models.OneToOneField(Trajectory, models.CASCADE, primary_key=True, related_name="old_values")
    digests = ArrayField(models.BigIntegerField())

    class Meta:
        indexes = [GinIndex(fields=["digests"], name="runs_by_old_value")]


class DerivationQuerySet(models.QuerySet["Derivation"]):
    def outdated(self) -> Self:
        """Excludes later versions, so that old and new workers do not undo each other's work in a rolling upgrade."""
        return self.filter(compiler_version__lt=compiler_version.COMPILER_VERSION)


class Derivation(models.Model):
    """The compiler version that last distilled a run that is verified or awaits review."""

    trajectory = models.OneToOneField(Trajectory, models.CASCADE, primary_key=True, related_name="+")
    compiler_version = models.PositiveIntegerField()
    refusal = models.TextField(blank=True, db_default="", help_text="The limit that leaves it without a procedure.")
    attempts = models.PositiveIntegerField(default=0, help_text="Attempts to re-derive it since the last success.")
    retry_at = models.DateTimeField(default=timezone.now, help_text="It is not re-derived before this time.")

    objects = DerivationQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["compiler_version", "retry_at"], name="derivations_by_version")]


class Hint(models.Model):
    """A fact about one scope. The row is emptied, not deleted, at 0 runs, so concurrent workers can lock it."""

    id = models.UUIDField(primary_key=True, editable=False, help_text="Derived from the fact and who may see it.")
    bank = models.ForeignKey(Bank, models.CASCADE, related_name="hints")
    scope = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    private_to = models.ForeignKey(Key, models.CASCADE, null=True, related_name="+")

    # Derived from the runs. All fields except `runs` stay empty until independent runs agree.
    runs = models.PositiveIntegerField(default=0)
    text = models.TextField(blank=True)
    subject = models.TextField(blank=True, help_text="Hints with one subject say the same in more or less detail.")
    topics = ArrayField(models.TextField(), default=list, help_text="It bears on a task with one of these stems.")
    general = models.BooleanField(default=False, help_text="Whether it bears on any work in its scope.")
    evidence = models.JSONField(default=list)

    class Meta:
        indexes = [models.Index(fields=["bank", "scope"], condition=~models.Q(text=""), name="agreed_hints")]

    def __str__(self) -> str:
        return self.text


class Sighting(models.Model):
    """One verified run's evidence for a hint. A hint is computed from a sample, taken in `rank` order."""

    hint = models.ForeignKey(Hint, models.CASCADE, related_name="sightings", db_index=False)
    trajectory = models.ForeignKey(Trajectory, models.CASCADE, related_name="sightings")
    rank = models.CharField(max_length=32)
    packed = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["hint", "rank"], name="sighting_sample")]
