from django.db import models


class SignInAttempt(models.Model):
    """A recent unsuccessful sign-in. Stored in the database, so that all web servers share the count."""

    name = models.CharField(max_length=150, db_index=True)
    address = models.CharField(max_length=64, db_index=True)
    created = models.DateTimeField(auto_now_add=True, db_index=True)
