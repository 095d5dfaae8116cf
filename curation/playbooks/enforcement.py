"""Converts playbook rules on call order into the bank's verification checks."""

from collections.abc import Sequence

import msgspec

from banks.errors import RequestRefusedError
from banks.models import Bank
from reuse.notes.playbook_rules import BASE_FAMILY, PlaybookRule
from trajectories.verdicts import rule_sets
from trajectories.verification import rules as checks

_MAX_NAME_LENGTH = 200


def convert_to_check(rule: PlaybookRule, scope: str) -> checks.Rule | None:
    is_ordering_rule = rule.kind in ("before", "order") and rule.family != BASE_FAMILY
    if not is_ordering_rule or rule.waived or len(scope) > _MAX_NAME_LENGTH:
        return None
    return checks.CallBefore(
        name=f"Playbook: {rule.text}"[:_MAX_NAME_LENGTH],
        tool=rule.other,
        then=rule.family,
        when=rule.other if rule.kind == "order" else None,
        scope=scope or None,
    )


def filter_enforced_rules(*, bank: Bank, scope: str, rules: Sequence[PlaybookRule]) -> list[PlaybookRule]:
    """The `rules` that have an active verification check."""
    _, active_checks = _get_active_checks(bank)
    return [rule for rule in rules if convert_to_check(rule, scope) in active_checks]


def add_check(*, bank: Bank, scope: str, rule: PlaybookRule, author: str) -> None:
    """Applies to runs verified from now on. Raises RequestRefusedError or VersionConflictError."""
    check = convert_to_check(rule, scope)
    if check is None:
        raise RequestRefusedError("Only a family's rule on the order of two calls can become a check.")
    version, active_checks = _get_active_checks(bank)
    if check not in active_checks:
        try:
            new_checks = msgspec.convert(msgspec.to_builtins([*active_checks, check]), checks.Rules)
        except msgspec.ValidationError as error:
            raise RequestRefusedError(f"The check cannot be added to the bank's rule set: {error}.") from error
        rule_sets.save_rules(bank=bank, rules=new_checks, author=author, expected_version=version)


def remove_checks(*, bank: Bank, scope: str, rules: Sequence[PlaybookRule], author: str) -> None:
    version, active_checks = _get_active_checks(bank)
    removed_checks = [convert_to_check(rule, scope) for rule in rules]
    if (remaining_checks := [check for check in active_checks if check not in removed_checks]) != active_checks:
        rule_sets.save_rules(bank=bank, rules=remaining_checks, author=author, expected_version=version)


def _get_active_checks(bank: Bank) -> tuple[int, list[checks.Rule]]:
    latest = rule_sets.list_versions(bank=bank).first()
    return (latest.version, latest.rules) if latest else (0, [])
