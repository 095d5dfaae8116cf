"""Finds the parts of a task that a plan does not serve, although selection attributed them to a memory."""

import re
from collections.abc import Sequence

from reuse.notes.plan import NotePlan
from reuse.selection.features import get_known_stems, get_performed_actions, get_write_actions
from reuse.selection.selector import Candidate
from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.clauses import Clause, ParsedText, parse_text
from trajectories.analysis.language.exclusions import find_exclusions
from trajectories.analysis.language.words import get_content_stems, normalize_text, split_identifier

_IDENTIFIER_KINDS = frozenset({"code", "email", "url", "path"})
_TRAILING_CONJUNCTION = re.compile(r"[,;]?(?: (?:and then|and also|and|but|then|or))?$")


def find_uncovered_parts(request: ParsedText, selected: Sequence[Candidate], plan: NotePlan) -> list[str]:
    """Return each request whose words the memories mostly lack and whose values no step takes."""
    is_dialogue = any(candidate.hit.indexed_request.procedure_features.is_dialogue for candidate in selected)
    # A conversation's opening asks for help in many ways that are not parts of the job.
    clauses = [clause for clause in request.clauses if clause.is_imperative or (not is_dialogue and _is_lookup(clause))]
    if len(clauses) < 2 or not any(clause.is_imperative for clause in clauses):
        return []
    step_text = " ".join(str(leaf) for leaf in iter_leaves([step.args for step in plan.steps]))
    known_stems = get_content_stems(split_identifier(step_text)).union(
        *(get_known_stems(candidate.hit.indexed_request) for candidate in selected)
    )
    bound_text = normalize_text(str(plan.values))
    performed_actions = frozenset().union(*(get_performed_actions(match.hit.indexed_request) for match in selected))
    uncovered = [clause for clause in clauses if not _is_served(clause, known_stems, performed_actions, bound_text)]
    # If no clause resembles the memories, the whole task is a paraphrase.
    if len(uncovered) == len(clauses):
        return []
    return [request.text[clause.start : clause.end].strip() for clause in uncovered]


def deduplicate_parts(parts: list[str]) -> list[str]:
    """Remove each part that is only an exclusion, or that overlaps an earlier one as a clause does its branch."""
    distinct: dict[str, str] = {}
    for part in parts:
        core = _TRAILING_CONJUNCTION.sub("", part)
        if any(exclusion.start == 0 for exclusion in find_exclusions(parse_text(core))):
            continue
        if not any(core.rstrip(".") in earlier or earlier in core for earlier in distinct):
            distinct[core.rstrip(".")] = core
    return list(distinct.values())


def _is_lookup(clause: Clause) -> bool:
    is_requested = any(not verb.negated and not verb.incidental for verb in clause.verbs)
    return is_requested and len(get_content_stems(word.text for word in clause.words)) > 2


def _is_served(clause: Clause, known_stems: frozenset[str], performed_actions: frozenset[str], bound_text: str) -> bool:
    has_identifier = any(word.value and word.value.kind in _IDENTIFIER_KINDS for word in clause.words)
    # Without an identifier of its own, a clause with the memory's action is likelier a paraphrase than another request.
    if get_write_actions(clause.verbs) & performed_actions and not has_identifier:
        return True
    stems = get_content_stems(word.text for word in clause.words if not word.value)
    has_bound_value = any(word.value and normalize_text(word.value.text) in bound_text for word in clause.words)
    return has_bound_value or 2 * len(stems & known_stems) >= len(stems) + has_identifier
