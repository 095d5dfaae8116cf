from django.conf import settings
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models


class Bank(models.Model):
    """An isolated collection of runs and memories. Nothing is served across banks."""

    name = models.CharField(
        max_length=64,
        unique=True,
        validators=[
            RegexValidator(
                r"\A\w[\w.-]*\Z", "A bank's name takes letters, digits and _ . - and does not begin with . or -"
            )
        ],
    )
    created = models.DateTimeField(auto_now_add=True)
    # Stored on the bank, so that the authentication query also shows whether the cached eraser is current.
    erasures = models.PositiveIntegerField(default=0, editable=False, help_text="Goes up when something is forgotten.")
    erasure_seal = models.CharField(
        max_length=64, default="0", editable=False, help_text="With the digest key, gives the key of its digests."
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Role(models.TextChoices):
    """The permission level of a key. Each role includes the permissions of those listed before it."""

    AGENT = "agent"
    HARNESS = "harness"
    CURATOR = "curator"


class Key(models.Model):
    """An API key. Its secret is shown once, and only its digest is stored."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="keys")
    role = models.CharField(max_length=16, choices=Role)
    name = models.CharField(max_length=100, blank=True)
    prefix = models.CharField(max_length=16, editable=False, help_text="How the secret begins, to tell keys apart.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created = models.DateTimeField(auto_now_add=True)
    last_used = models.DateTimeField(null=True, editable=False)
    rate_limit = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1)], help_text="Requests a minute. Empty for the default."
    )
    revoked = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return self.name or f"{self.prefix}…"

    def has_role(self, role: Role) -> bool:
        return Role.values.index(self.role) >= Role.values.index(role)


class Member(models.Model):
    """A user's access to a bank's pages."""

    class Role(models.TextChoices):
        VIEWER = "viewer"
        CURATOR = "curator"
        OWNER = "owner"

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="members")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role, default=Role.VIEWER)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["bank", "user"], name="one_membership_per_bank")]

    def __str__(self) -> str:
        return f"{self.user}, {self.role} of {self.bank}"


class Forgotten(models.Model):
    """The keyed digest of an erased value, used to detect the value in later input."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="forgotten", db_index=False)
    digest = models.CharField(max_length=64)
    # Empty for a subject, which is matched only as a whole string.
    opening = models.CharField(max_length=4, blank=True, help_text="Two bytes of its first word's digest.")
    words = models.PositiveSmallIntegerField(default=0)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "forgotten value"
        constraints = [models.UniqueConstraint(fields=["bank", "digest"], name="forgotten_once")]

    def __str__(self) -> str:
        return f"{self.digest[:12]}…"


class Move(models.Model):
    """A curator's merge or split, which redirects runs from memory `source` to `target`. Moves apply in id order."""

    bank = models.ForeignKey(Bank, models.CASCADE, related_name="moves", db_index=False)
    source = models.UUIDField()
    target = models.UUIDField()
    run = models.TextField(blank=True, help_text="The id of the one run that moves. Empty when all do.")

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["bank", "run"], name="moves_of_run")]
