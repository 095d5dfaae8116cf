"""Playbook rules and their inheritance. No Django dependency.

A family is the set of memories that use one write tool, and is named after that tool.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from memory.procedure import Evidence
from reuse.notes.token_budget import estimate_tokens

BASE_FAMILY = ""
MAX_PLAYBOOK_TOKENS = 2_000

# Every kind except "advice" can be checked against a run.
RuleKind = Literal["before", "order", "state", "once", "error", "advice"]


class PlaybookRule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    text: str
    family: str = BASE_FAMILY
    kind: RuleKind = "advice"
    # The tool to call first, or the tool whose result has `shown` at `path`. For an error, `shown` is the error text.
    other: str = ""
    path: str = ""
    shown: str = ""
    remedy: str = ""
    # If true, the rule only disables the base rule with the same subject for its family.
    waived: bool = False
    source: Literal["mined", "llm", "correction", "curator"] = "mined"
    evidence: tuple[Evidence, ...] = ()

    @property
    def subject(self) -> tuple[str, ...]:
        """The override key: of two rules with the same subject, the more specific applies."""
        return (self.text,) if self.kind == "advice" else (self.kind, self.other, self.path, self.shown)

    @property
    def key(self) -> tuple[str, str, bool]:
        """Equal for equivalent rules, regardless of their evidence."""
        return self.family, self.text, self.waived

    @property
    def tools(self) -> set[str]:
        return {self.family, self.other, self.remedy} - {""}


def merge_rules(bank_rules: Iterable[PlaybookRule], scope_rules: Iterable[PlaybookRule]) -> list[PlaybookRule]:
    """Return `bank_rules` overridden by `scope_rules`."""
    return list({(rule.family, rule.subject): rule for rule in (*bank_rules, *scope_rules)}.values())


def get_family_rules(rules: Sequence[PlaybookRule], family: str) -> list[PlaybookRule]:
    """Return the rules of `family`, followed by the base rules that it does not override."""
    family_rules = [rule for rule in rules if rule.family == family]
    overridden = {rule.subject for rule in family_rules}
    inherited = [rule for rule in rules if rule.family == BASE_FAMILY and rule.subject not in overridden]
    return [rule for rule in family_rules + inherited if not rule.waived]


def get_rules_for_tools(rules: Sequence[PlaybookRule], tools: Collection[str]) -> list[PlaybookRule]:
    """Return the rules that apply to `tools`. A base rule is omitted only if every matching family overrides it."""
    matching_families = [family for family in list_families(rules) if family in tools] or [BASE_FAMILY]
    rules_by_key = {rule.key: rule for family in matching_families for rule in get_family_rules(rules, family)}
    return sorted(rules_by_key.values(), key=lambda rule: rule.family == BASE_FAMILY)


def list_families(rules: Iterable[PlaybookRule]) -> list[str]:
    return sorted({rule.family for rule in rules} - {BASE_FAMILY})


def is_within_token_limit(rules: Sequence[PlaybookRule]) -> bool:
    """Whether each family's rules, including inherited ones, fit in MAX_PLAYBOOK_TOKENS."""
    token_counts = (
        sum(estimate_tokens(rule.text) for rule in get_family_rules(rules, family))
        for family in [BASE_FAMILY, *list_families(rules)]
    )
    return max(token_counts) <= MAX_PLAYBOOK_TOKENS
