"""User accounts and bank membership."""

import secrets

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction

from banks.models import Bank, Member


def create_account(*, name: str) -> tuple[User, str]:
    """Returns a new user and its random password, which is stored only as a hash. Raises ValidationError."""
    user, password = User(username=name), secrets.token_hex(12)
    user.set_password(password)
    user.full_clean()
    user.save()
    return user, password


@transaction.atomic
def set_role(*, bank: Bank, user: User, role: Member.Role | None) -> None:
    """Sets the `role` of `user`; None removes the membership. Raises ValidationError if no owner would remain."""
    Bank.objects.select_for_update(no_key=True).get(pk=bank.pk)
    owner_ids = list(bank.members.filter(role=Member.Role.OWNER).values_list("user", flat=True))
    if owner_ids == [user.pk] and role != Member.Role.OWNER:
        raise ValidationError(f"{user} is the only owner of {bank}. Make someone else an owner first.")
    if role:
        Member.objects.update_or_create(bank=bank, user=user, defaults={"role": role})
    else:
        bank.members.filter(user=user).delete()
