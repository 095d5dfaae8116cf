"""Free-text edits from a curator's file or an LLM response."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from curation.playbooks.report import PlaybookEdit
from memory.procedure import Evidence
from reuse.notes.playbook_rules import PlaybookRule

ProposalText = Annotated[str, Meta(max_length=2_000)]


class EditProposal(Struct, forbid_unknown_fields=True):
    """`add` alone adds a rule, `delete` alone deletes the rule with that text, and both together replace it."""

    family: ProposalText = ""
    add: ProposalText = ""
    delete: ProposalText = ""

    def build_edit(
        self,
        rules: Sequence[PlaybookRule],
        source: Literal["llm", "curator"],
        evidence: tuple[Evidence, ...] = (),
        task_count: int | None = None,
    ) -> PlaybookEdit:
        added_text, deleted_text = (" ".join(text.split()) for text in (self.add, self.delete))
        # If `delete` matches no rule, EditValidator reports the error.
        unknown_rule = PlaybookRule(text=deleted_text, family=self.family)
        old_rule = next(
            (rule for rule in rules if (rule.family, rule.text) == (self.family, deleted_text)), unknown_rule
        )
        new_rule = PlaybookRule(text=added_text, family=self.family, source=source, evidence=evidence)
        return PlaybookEdit(
            new_rule if added_text or not deleted_text else None, old_rule if deleted_text else None, task_count
        )


EditProposals = Annotated[list[EditProposal], Meta(max_length=50)]
