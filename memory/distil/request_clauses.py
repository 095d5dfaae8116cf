"""Maps each side effect to the clause of the user's text that requested it."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from memory.distil.origins import MAX_REQUEST_LENGTH, ValueSource, ValueTracer
from memory.distil.procedure_builder import extract_scalars
from trajectories.analysis.language.clauses import Clause, find_tool_verb
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_content_stems,
    make_word_set,
    normalize_text,
    split_identifier,
    split_words,
)
from trajectories.run import Call

_CONSENT_WORDS = make_word_set("yes yeah yep sure confirm confirmed proceed ahead correct okay ok да 是 好")
_DELEGATION_WORDS = make_word_set("instructions directions tasks todo checklist says steps whatever")
_MAX_RECENT_TURNS = 30
_BRANCH_START = re.compile(r"\b(?:otherwise|(?:or )?else|if not)\b", re.IGNORECASE)


class RequestClause(NamedTuple):
    source: ValueSource
    clause: Clause

    @property
    def text(self) -> str:
        return self.source.text[self.clause.start : self.clause.end].strip()[:MAX_REQUEST_LENGTH]

    @property
    def sentence(self) -> str:
        start, end = self.source.parse.sentences[self.clause.sentence]
        return self.source.text[start:end].strip()[:MAX_REQUEST_LENGTH]


def find_request_clause(
    tracer: ValueTracer, step_number: int, effect: Call, assigned_texts: Collection[str] = ()
) -> RequestClause | None:
    """Return the user's clause before `step_number` that best matches `effect`, or None.

    `assigned_texts` holds the clauses that are already assigned to other effects.
    """
    verb = find_tool_verb(effect.tool)
    tool_stems = get_content_stems(split_identifier(effect.tool))
    argument_values = [normalize_text(text) for text in extract_scalars(effect.args) if len(text) > 2]

    def score_clause(candidate: RequestClause) -> float:
        clause_stems = get_content_stems(word.text for word in candidate.clause.words if not word.value)
        requested_verbs = candidate.clause.requested_verbs
        same_action = bool(verb) and any(verb and verb.actions & other.actions for other in requested_verbs)
        same_verb = bool(verb) and any(verb and verb.stem == other.stem for other in requested_verbs)
        value_count = sum(contains_whole_value(normalize_text(candidate.text), text) for text in argument_values)
        verb_score = (1.5 if same_action else 0.0) + (1.0 if same_verb else 0.0) + (0.5 if requested_verbs else 0.0)
        return verb_score + 0.5 * min(2, len(tool_stems & clause_stems)) + 0.5 * min(2, value_count)

    turns = tracer.get_user_sources_before(step_number)[-_MAX_RECENT_TURNS:]
    candidates = [RequestClause(turn, clause) for turn in turns for clause in turn.parse.clauses]
    tracer.budget.spend(operations=sum(len(turn.parse.words) for turn in turns) * (3 + len(argument_values) // 4))
    best = max(candidates, key=score_clause, default=None)
    if not best or score_clause(best) < 1:
        return None
    # With a generic verb such as "update", the first clause matches every write, so prefer an unassigned clause.
    if best.text not in assigned_texts:
        return best
    unassigned = [
        candidate for candidate in candidates if candidate.clause.is_imperative and candidate.text not in assigned_texts
    ]
    return max(reversed(unassigned), key=score_clause, default=best)


def is_branch(request_clause: RequestClause) -> bool:
    """Whether the clause is in a sentence with an alternative, so that it is not a request of its own."""
    return bool(_BRANCH_START.search(request_clause.sentence))


def select_branch(request_clause: RequestClause, effect: Call) -> str:
    """Return the clause's text, or the branch of its sentence that has the most argument values of `effect`."""
    sentence = request_clause.sentence
    starts = [match.start() for match in _BRANCH_START.finditer(sentence) if match.start()]
    branches = [sentence[start:end].strip(" ,;") for start, end in pairwise([0, *starts, len(sentence)])]
    stems = get_content_stems(
        split_words(" ".join([*split_identifier(effect.tool), *extract_scalars(effect.args)])[:2_000])
    )
    # Words that every branch has, or that precede the condition, do not tell the branches apart.
    actions = [branches[0].rpartition(",")[2], *branches[1:]]
    scores = [len(stems & get_content_stems(split_words(text))) for text in actions]
    is_decided = len(branches) > 1 and scores.count(max(scores)) == 1
    return branches[scores.index(max(scores))] if is_decided else request_clause.text


def find_consent_step(tracer: ValueTracer, step_number: int) -> int:
    """Return the step number of the last user turn before `step_number` if it gives consent, otherwise 0."""
    turns = [source for source in tracer.get_user_sources_before(step_number)[-1:] if source.kind == "user"]
    return turns[-1].step_number if turns and not _CONSENT_WORDS.isdisjoint(split_words(turns[-1].text[:200])) else 0


def has_external_instructions(tracer: ValueTracer) -> bool:
    """Whether the task refers to instructions that are stored elsewhere, such as in a checklist."""
    return any(word.text in _DELEGATION_WORDS for word in tracer.task.parse.words)


def find_opening_request(tracer: ValueTracer) -> str:
    """Return the first user turn with more than three content words, which skips greetings."""
    turns = [source.text for source in tracer.sources if source.is_user_text]
    requests = (text for text in turns if len(get_content_stems(split_words(text[:400]))) > 3)
    return next(requests, turns[0])[:MAX_REQUEST_LENGTH]
