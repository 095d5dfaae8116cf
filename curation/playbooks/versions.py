"""Playbook versions and the curator's operations on them. An invalid operation raises RequestRefusedError."""

from collections.abc import Sequence

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from banks.errors import RequestRefusedError, VersionConflictError
from banks.models import Bank
from curation.audit import change_log
from curation.models import ChangeAction
from curation.playbooks import enforcement
from curation.playbooks.formatting import format_diff
from curation.playbooks.report import PlaybookEdit, SearchReport, diff_rules
from reuse.models import Improvement, Playbook
from reuse.notes.playbook_rules import MAX_PLAYBOOK_TOKENS, PlaybookRule, is_within_token_limit

State = Improvement.State


def list_versions(*, bank: Bank, scope: str) -> QuerySet[Playbook]:
    """Newest first. The first is the active version."""
    return Playbook.objects.filter(bank=bank, scope=scope)


def get_active_version(*, bank: Bank, scope: str) -> Playbook:
    """The newest version, or an unsaved version 0 without rules if there is none."""
    return list_versions(bank=bank, scope=scope).first() or Playbook(bank=bank, scope=scope, version=0, source=[])


def get_inherited_rules(*, bank: Bank, scope: str) -> list[PlaybookRule]:
    return get_active_version(bank=bank, scope="").rules if scope else []


def get_version(*, bank: Bank, scope: str, version: int) -> Playbook:
    if version == 0:
        return Playbook(bank=bank, scope=scope, version=0, source=[])
    if playbook := list_versions(bank=bank, scope=scope).filter(version=version).first():
        return playbook
    raise RequestRefusedError(f"This playbook has no version {version}.")


def decode_report(improvement: Improvement) -> SearchReport:
    return msgspec.convert(improvement.report, SearchReport)


@transaction.atomic
def adopt_result(*, improvement: Improvement, author: str) -> Playbook:
    _transition_from_staged(improvement, State.ADOPTED)
    report, bank, scope = decode_report(improvement), improvement.bank, improvement.scope
    current = get_active_version(bank=bank, scope=scope)
    if diff_rules(report.before, current.rules):
        raise VersionConflictError("The playbook has changed since this result was scored. Improve it again.")
    enforcement.remove_checks(bank=bank, scope=scope, rules=report.retired, author=author)
    method = "by replay" if report.replayed else "by an evaluator"
    return _create_next_version(current, report.after, f"Adopted result {improvement.pk}, scored {method}", author)


def discard_result(*, improvement: Improvement) -> None:
    _transition_from_staged(improvement, State.DISCARDED)


@transaction.atomic
def approve_suggestion(*, improvement: Improvement, number: int, author: str) -> Playbook:
    """Applies the suggested, unscored edit with the 1-based index `number`."""
    results = decode_report(improvement).tried
    if not 1 <= number <= len(results) or results[number - 1].state != "suggested":
        raise RequestRefusedError(f"Edit {number} of result {improvement.pk} is not a suggestion.")
    current = get_active_version(bank=improvement.bank, scope=improvement.scope)
    rules = results[number - 1].edit.apply_to(current.rules)
    if not diff_rules(current.rules, rules):
        raise RequestRefusedError("The playbook already has that rule.")
    return _create_next_version(current, rules, f"Approved a suggestion of result {improvement.pk}, unscored", author)


@transaction.atomic
def restore_version(*, bank: Bank, scope: str, version: int, author: str) -> Playbook:
    """Copies the rules of `version` into a new version, so that the restore can be undone too."""
    current, earlier = get_active_version(bank=bank, scope=scope), get_version(bank=bank, scope=scope, version=version)
    if not diff_rules(current.rules, earlier.rules):
        raise RequestRefusedError(f"The rules in force are those of version {version} already.")
    return _create_next_version(current, earlier.rules, f"Restored version {version}", author)


@transaction.atomic
def remove_rule(*, playbook: Playbook, number: int, author: str) -> Playbook:
    return _create_next_version(
        playbook, PlaybookEdit(old=_get_rule(playbook, number)).apply_to(playbook.rules), "Removed a rule", author
    )


def enforce_rule(*, playbook: Playbook, number: int, author: str) -> None:
    enforcement.add_check(bank=playbook.bank, scope=playbook.scope, rule=_get_rule(playbook, number), author=author)


def _get_rule(playbook: Playbook, number: int) -> PlaybookRule:
    if playbook.version != get_active_version(bank=playbook.bank, scope=playbook.scope).version:
        raise VersionConflictError(
            f"The playbook has changed since you opened it at version {playbook.version}. Reload it."
        )
    if not 1 <= number <= len(playbook.rules):
        raise RequestRefusedError(f"This playbook has no rule {number}.")
    return playbook.rules[number - 1]


def _transition_from_staged(improvement: Improvement, state: str) -> None:
    if not Improvement.objects.filter(pk=improvement.pk, state=State.STAGED).update(state=state):
        improvement.refresh_from_db()
        raise RequestRefusedError(f"Result {improvement.pk} is not staged: it is {improvement.state}.")


def _create_next_version(current: Playbook, rules: Sequence[PlaybookRule], summary: str, author: str) -> Playbook:
    bank, scope = current.bank, current.scope
    if not is_within_token_limit(rules):
        raise RequestRefusedError(
            f"A family's playbook would pass {MAX_PLAYBOOK_TOKENS:,} tokens. Remove a rule first."
        )
    try:
        with transaction.atomic():
            source, version = msgspec.to_builtins(rules), current.version + 1
            playbook = Playbook.objects.create(
                bank=bank, scope=scope, version=version, source=source, summary=summary, author=author
            )
    except IntegrityError:
        raise VersionConflictError(f"The playbook has changed since version {current.version}. Reload it.") from None
    removed_rules = [rule for sign, rule in diff_rules(current.rules, rules) if sign == "-"]
    enforcement.remove_checks(bank=bank, scope=scope, rules=removed_rules, author=author)
    name = f"Playbook of {scope}" if scope else "Playbook"
    change_log.log_change(
        bank.pk,
        author,
        ChangeAction.POLICY,
        f"{name}, version {version}: {summary}",
        diff=format_diff(current.rules, rules),
    )
    return playbook
