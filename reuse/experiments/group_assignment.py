"""Withholds notes from a random control group to measure their effect, or from all recalls in shadow mode."""

import random
from typing import NamedTuple

from django.core.exceptions import ValidationError
from msgspec.structs import replace

from banks.models import Bank
from reuse.models import CONTROL, SHADOW, Trial
from reuse.schemas import Answer

# A larger control group adds no precision and withholds more notes.
MAX_CONTROL_SHARE = 0.5
_DETAILS = {
    CONTROL: "This recall fell in the control group, so its note is withheld.",
    SHADOW: "The bank is in shadow mode, so notes are logged and not served.",
}


class ExperimentPolicy(NamedTuple):
    control_share: float = 0.0
    shadow: bool = False


def get_policy(*, bank_id: int) -> ExperimentPolicy:
    return ExperimentPolicy(*Trial.objects.filter(bank_id=bank_id).values_list(*ExperimentPolicy._fields).first() or ())


def set_policy(*, bank: Bank, control_share: float | None = None, shadow: bool | None = None) -> ExperimentPolicy:
    """Update the settings that are not None. Raises ValidationError if `control_share` is out of range."""
    if control_share is not None and not 0 <= control_share <= MAX_CONTROL_SHARE:
        raise ValidationError(f"control_share must be a fraction from 0 to {MAX_CONTROL_SHARE}, not {control_share}.")
    updates = {"control_share": control_share, "shadow": shadow}
    Trial.objects.update_or_create(
        bank=bank, defaults={name: value for name, value in updates.items() if value is not None}
    )
    return get_policy(bank_id=bank.pk)


def assign_group(answer: Answer, policy: ExperimentPolicy) -> Answer:
    """Return the answer to log. Only answers with a note are randomized, so both arms have comparable tasks."""
    if answer.note and (policy.shadow or random.random() < policy.control_share):
        reason = SHADOW if policy.shadow else CONTROL
        return replace(answer, reason=reason, detail=_DETAILS[reason])
    return answer


def get_visible_answer(answer: Answer, policy: ExperimentPolicy) -> Answer:
    """Return the result of `assign_group` without the content that `policy` withholds."""
    if policy.shadow or answer.reason == CONTROL:
        return Answer(id=answer.id, reason=answer.reason, detail=answer.detail, score=answer.score)
    return answer
