"""Rejects malformed edits, and edits that would not generalize to other tasks, before they are scored."""

from collections.abc import Sequence

from curation.playbooks.report import PlaybookEdit
from curation.playbooks.splitting import TaskCase, flatten_runs
from memory.procedure import PLACEHOLDER
from reuse.leaks.detector import LeakDetector
from reuse.notes.playbook_rules import BASE_FAMILY, MAX_PLAYBOOK_TOKENS, PlaybookRule, is_within_token_limit
from trajectories.formats.marker import find_recall_id

MAX_RULE_LENGTH = 300


class EditValidator:
    def __init__(self, training: Sequence[TaskCase]) -> None:
        runs = flatten_runs(training)
        tools = {tool for run in runs for tool in run.tools}
        self._families = {BASE_FAMILY} | {tool for run in runs for tool in run.write_tools}
        self._leak_detector = LeakDetector(
            source_values={value for run in runs for value in run.values}, request_text="", vocabulary=tools
        )

    def find_error(self, edit: PlaybookEdit, rules: Sequence[PlaybookRule]) -> str:
        """The reason to drop `edit`, or "" if it is valid for `rules`."""
        if edit.old and all(rule.key != edit.old.key for rule in rules):
            return "The rule that it changes is not in the playbook."
        if edit.new and (error := self._find_rule_error(edit.new, PlaybookEdit(old=edit.old).apply_to(rules))):
            return error
        if edit.tasks is not None and edit.tasks < 2:
            return "It rests on one task." if edit.tasks else "It rests on no training task."
        if not is_within_token_limit(edit.apply_to(rules)):
            return f"The playbook would pass {MAX_PLAYBOOK_TOKENS:,} tokens."
        return ""

    def _find_rule_error(self, rule: PlaybookRule, other_rules: Sequence[PlaybookRule]) -> str:
        text = rule.text
        if not text.strip() or len(text) > MAX_RULE_LENGTH or not text.isprintable():
            return f"A rule is one line of at most {MAX_RULE_LENGTH} characters."
        if PLACEHOLDER.search(text) or find_recall_id(text):
            return "It would read as a note's binding or marker."
        if rule.family not in self._families:
            return "No training run changes anything with its family's tool."
        if any((other.family, other.subject) == (rule.family, rule.subject) for other in other_rules):
            return "The playbook already has a rule on that."
        return "It names one task's values." if self._leak_detector.find_in_authored_text(text) else ""
