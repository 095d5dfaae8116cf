"""Selects zero or more memories for a task. The search function is injected, so no database is needed."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Set
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from memory.embeddings.encoder import Encoder, Vectors
from memory.embeddings.representation import SearchHit, TextEmbedding, embed_text, normalize_request
from reuse.schemas import ParsedQuery
from reuse.selection import dialogue_scoring
from reuse.selection.dialogue_scoring import QuerySegment
from reuse.selection.features import get_known_stems, get_performed_actions, get_write_actions
from reuse.selection.scoring import compute_logits, embed_text_cached, sigmoid
from trajectories.analysis.language.clauses import Clause, ParsedText, are_opposite_actions, parse_text
from trajectories.analysis.language.lexicon import GENERIC_ACTIONS
from trajectories.analysis.language.words import get_content_stems
from trajectories.run import Call

SearchFunction = Callable[[Vectors], list[SearchHit]]

MIN_SCORE = 0.5
# A clause carries less information than an entire task, so it needs a higher score.
_MIN_CLAUSE_SCORE = 0.85
_MIN_PARAPHRASE_SIMILARITY = 0.85
# Each clause costs a search. A requested write in a further clause is reported as uncovered.
_MAX_SEARCHED_CLAUSES = 6
_MAX_BRANCHES = 6
_MIN_BRANCH_SIMILARITY = 0.6
_READ_ONLY_REQUEST = re.compile(
    r"\b(?:(?:do not|don['’]t|never|without) (?:chang|modif|touch|alter|edit|updat)\w* (?:anything|a thing|it\b[.!])"
    r"|(?:make|with) no changes|(?:not|n['’]t) make any changes|read[- ]only\W*$|(?:only|just) look\W*(?:$|,)"
    r"|leave (?:it|them|everything) (?:as (?:it )?is|as they are|alone|unchanged))",
    re.IGNORECASE,
)

# The lexicon is English. In other languages, only a prohibition at the start of the request is recognized.
_PROHIBITION = re.compile(
    r"\W*(?:请?(?:不要|别|勿|不用)|(?:пожалуйста\W+)?не\s|n(?:e\s|['’])\S+\s(?:pas|jamais)\b|(?:não|non|nie|niet)\s"
    r"|(?:bitte\s)?(?:\S+\s){0,4}(?:nicht|kein\w*)\b)",
    re.IGNORECASE,
)

_REASON_TEMPLATES = {
    "empty": "no memory is served to this key in this scope yet.",
    "unlike": "no memory is close enough to this task.",
    "opposite": "{subject} does the opposite of what the task asks.",
    "negated": "{subject} does what the task says not to do.",
    "read_only": "the task only wants to look, and {subject} changes something.",
    "tools": "{subject} needs a tool that this agent lacks.",
    "corrected": "a curator marked {subject} as wrong for such a task.",
    "condition": "the observation shows that {subject} does not apply.",
    "done": "the run has already taken every step of {subject}.",
    "budget": "the steps that change something do not fit in `max_tokens`.",
    "leak": "the note held a value of an earlier run, so it was withheld.",
}


def describe_reason(reason: str, subject: str = "the nearest memory") -> str:
    sentence = _REASON_TEMPLATES[reason].format(subject=subject)
    return sentence[0].upper() + sentence[1:]


REASONS = {reason: describe_reason(reason) for reason in _REASON_TEMPLATES}


class Candidate(Struct):
    hit: SearchHit
    logit: float
    # The character range of the task that the candidate matches.
    start: int
    end: int
    # A key of REASONS if the candidate must not be served, regardless of its score.
    veto: str = ""

    @property
    def score(self) -> float:
        return sigmoid(self.logit)

    @property
    def is_usable(self) -> bool:
        return self.score >= MIN_SCORE and not self.veto


class Selection(Struct):
    selected: list[Candidate]
    # All scored candidates, best first.
    candidates: list[Candidate]
    uncovered: list[str] = []

    @property
    def reason(self) -> str:
        if self.selected or not self.candidates:
            return "matched" if self.selected else "empty"
        best = self.candidates[0]
        return best.veto if best.veto and best.score >= MIN_SCORE / 10 else "unlike"


class MemorySelector:
    def __init__(
        self, encoder: Encoder, search: SearchFunction, request: ParsedText, parsed_query: ParsedQuery
    ) -> None:
        self.encoder, self.search, self.request, self.tools = encoder, search, request, parsed_query.tools
        self.tool_enums = parsed_query.tool_enums
        self.called_tools = {step.tool for step in parsed_query.previous_steps if isinstance(step, Call)}
        self.task_embedding = embed_text(encoder, normalize_request(request))
        self.request_clauses = [clause for clause in request.clauses if clause.requested_verbs]
        self.requested_actions = frozenset().union(
            *(get_write_actions(clause.verbs) for clause in self.request_clauses)
        )
        self.clause_counts = Counter(clause.sentence for clause in self.request_clauses)
        self.has_dialogue_ids = False
        self.corrected_memories: set[str] = set()
        self.scored_candidates: list[Candidate] = []
        self.forbidden_actions = frozenset(action for verb in request.verbs if verb.negated for action in verb.actions)
        self.forbidden_actions -= get_write_actions(request.verbs)
        self.is_prohibition = not self.request_clauses and bool(_PROHIBITION.match(request.text))
        self.is_read_only = not self.request_clauses and bool(_READ_ONLY_REQUEST.search(request.text))

    @cached_property
    def _unembedded_start(self) -> int:
        """The offset of the first request clause that `task_embedding` omits because the task is too long."""
        starts = [clause.start for clause in self.request_clauses]
        terms = self.task_embedding.normalized_text.terms
        index = bisect_left(starts, True, key=lambda start: normalize_request(self.request, 0, start).terms == terms)
        return starts[index] if index < len(starts) else len(self.request.text)

    def matches_any_task(self, candidate: Candidate, tasks: list[str]) -> bool:
        """Whether the query paraphrases one of `tasks`, more closely than it matches the request of `candidate`."""
        threshold = max(_MIN_PARAPHRASE_SIMILARITY, self._compute_similarity(candidate.hit.indexed_request.embedding))
        embeddings = (embed_text_cached(self.encoder, normalize_request(parse_text(task))) for task in tasks)
        return any(
            embedding.content_stems == self.task_embedding.content_stems
            or self._compute_similarity(embedding) > threshold
            for embedding in embeddings
        )

    def _compute_similarity(self, other: TextEmbedding) -> float:
        return float(
            self.encoder.rescale_sentence_similarity(other.sentence_vector @ self.task_embedding.sentence_vector)
        )

    def select_memories(self, excluded: Set[str] = frozenset()) -> Selection:
        """`excluded` memory ids are vetoed in this call and all later calls."""
        self.corrected_memories |= excluded
        self.scored_candidates = []
        hits = self._filter_by_called_tools(self.search(self.task_embedding.sentence_vector))
        dialogue_hits = [hit for hit in hits if hit.indexed_request.procedure_features.is_dialogue]
        non_dialogue_hits = [hit for hit in hits if not hit.indexed_request.procedure_features.is_dialogue]
        # An id pattern that occurs only in dialogue memories restricts the search to them.
        self.has_dialogue_ids = bool(
            self.task_embedding.normalized_text.id_patterns
            & _collect_value_patterns(dialogue_hits) - _collect_value_patterns(non_dialogue_hits)
        )
        full_segment = QuerySegment(self.task_embedding, self.task_embedding, None)
        ranked = self._score_hits(
            full_segment,
            dialogue_hits if self.has_dialogue_ids and self.request_clauses else hits,
            len(self.request.text),
        )
        top_candidate = _select_top_candidate(ranked)
        if (
            top_candidate
            and not top_candidate.hit.indexed_request.procedure_features.is_dialogue
            and not (dialogue_hits and top_candidate.score < _MIN_CLAUSE_SCORE)
        ):
            other_clauses = [
                clause for clause in self.request_clauses if not self._covers_clause(top_candidate, clause)
            ]
            selection = self._select_for_clauses([self._narrow_range(top_candidate, other_clauses)], other_clauses)
            selection.selected.sort(key=lambda candidate: candidate.start)
            return selection
        by_clause = self._select_for_clauses(
            [], self.request_clauses if dialogue_hits or len(self.request_clauses) > 1 else []
        )
        # A requested write is matched more accurately by one clause than by the entire task.
        if top_candidate and not any(
            self._outranks_top_candidate(candidate, top_candidate) for candidate in by_clause.selected
        ):
            return self._build_selection(
                self._collect_branches(self._select_most_supported(top_candidate, ranked), ranked),
                [],
                self.request_clauses[_MAX_SEARCHED_CLAUSES:],
            )
        return by_clause

    def _narrow_range(self, candidate: Candidate, other_clauses: list[Clause]) -> Candidate:
        """Cut leading and trailing `other_clauses` from the range of `candidate`, so that it ignores their values."""
        other_starts = {clause.start for clause in other_clauses}
        covered = [clause for clause in self.request_clauses if clause.start not in other_starts]
        if not covered:
            return candidate
        leading = [clause for clause in other_clauses if clause.start < covered[0].start]
        # A statement before them may hold a value that the covered clause refers to.
        start = leading[-1].end if leading and leading[0].start == self.request.clauses[0].start else 0
        end = min((clause.start for clause in other_clauses if clause.start > covered[-1].start), default=candidate.end)
        return replace(candidate, start=start, end=end)

    def _outranks_top_candidate(self, candidate: Candidate, top_candidate: Candidate) -> bool:
        return not self._is_open_ended(candidate) and (
            candidate.logit >= top_candidate.logit or _was_requested(top_candidate)
        )

    def _is_open_ended(self, candidate: Candidate) -> bool:
        """Whether neither the source task nor the query names the write, so the agent has to diagnose the cause."""
        procedure = candidate.hit.indexed_request.procedure_features
        is_write_named = {
            verb.stem for verb in procedure.verbs
        } & self.task_embedding.content_stems or procedure.objects <= self.task_embedding.content_stems
        return (
            procedure.is_dialogue
            and procedure.has_side_effects
            and not procedure.effects_requested
            and not is_write_named
        )

    def _collect_branches(self, top_candidate: Candidate, ranked: list[Candidate]) -> list[Candidate]:
        """Return one candidate per distinct write among the open-ended runs whose requests resemble `top_candidate`."""
        by_effect = {_get_effect_terms(top_candidate): top_candidate}
        for other in ranked if self._is_open_ended(top_candidate) else []:
            similarity = self.encoder.rescale_sentence_similarity(
                other.hit.indexed_request.embedding.sentence_vector
                @ top_candidate.hit.indexed_request.embedding.sentence_vector
            )
            if similarity > _MIN_BRANCH_SIMILARITY and not other.veto and self._is_open_ended(other):
                by_effect.setdefault(_get_effect_terms(other), other)
        return list(by_effect.values())[:_MAX_BRANCHES]

    def _filter_by_called_tools(self, hits: list[SearchHit]) -> list[SearchHit]:
        """Return the `hits` that use a tool that the run has already called, or all `hits` if there are none."""
        return [hit for hit in hits if self.called_tools & hit.indexed_request.procedure_features.tools] or hits

    def _build_selection(
        self, selected: list[Candidate], unmatched_clauses: list[Clause], unsearched_clauses: list[Clause]
    ) -> Selection:
        performed_actions = frozenset().union(*(get_performed_actions(match.hit.indexed_request) for match in selected))
        distinct = [
            clause
            for clause in unmatched_clauses
            if selected and len(clause.words) > 2 and not get_write_actions(clause.verbs) & performed_actions
        ]
        distinct += [clause for clause in unsearched_clauses if selected and clause.is_imperative]
        uncovered = [self.request.text[clause.start : clause.end].strip() for clause in distinct]
        return Selection(selected, sorted(self.scored_candidates, key=lambda candidate: -candidate.logit), uncovered)

    def _select_for_clauses(self, selected: list[Candidate], clauses: list[Clause]) -> Selection:
        """Extend `selected` with the best compatible candidate for each of `clauses`."""
        clauses, unsearched_clauses = clauses[:_MAX_SEARCHED_CLAUSES], clauses[_MAX_SEARCHED_CLAUSES:]
        matches = [(clause, self._select_for_clause(clause)) for clause in clauses]
        candidates = [candidate for _, candidate in matches if candidate]
        anchor = selected[0] if selected else max(candidates, key=lambda candidate: candidate.logit, default=None)
        compatible = [
            (clause, candidate if candidate and anchor and _is_compatible(candidate, anchor) else None)
            for clause, candidate in matches
        ]
        combined = selected + [candidate for _, candidate in compatible if candidate]
        if (
            not selected
            and anchor
            and not anchor.hit.indexed_request.procedure_features.is_dialogue
            and 2 * len(combined) < len(clauses)
        ):
            combined = []  # fewer than half of the clauses match, so the task is unknown
        return self._build_selection(
            combined,
            [clause for clause, candidate in compatible if not candidate and clause.is_imperative],
            unsearched_clauses,
        )

    def _score_hits(self, segment: QuerySegment, hits: list[SearchHit], end: int) -> list[Candidate]:
        dialogue_hits = [hit for hit in hits if hit.indexed_request.procedure_features.is_dialogue]
        non_dialogue_hits = [hit for hit in hits if not hit.indexed_request.procedure_features.is_dialogue]
        scores = compute_logits(
            self.encoder,
            segment.embedding,
            non_dialogue_hits,
            allow_rerank=not (segment.clause or self.has_dialogue_ids),
        )
        # If the task has an imperative clause, the score of the entire task is rarely decisive.
        is_decisive = (
            segment.clause.is_imperative
            if segment.clause
            else not any(clause.is_imperative for clause in self.request_clauses)
        )
        scores += dialogue_scoring.compute_logits(self.encoder, segment, dialogue_hits, allow_rerank=is_decisive)
        candidates = [
            Candidate(
                hit,
                score,
                segment.clause.start if segment.clause else 0,
                end,
                self._get_veto_reason(segment.embedding, hit),
            )
            for hit, score in zip(non_dialogue_hits + dialogue_hits, scores, strict=True)
        ]
        self.scored_candidates += candidates
        return sorted(candidates, key=lambda candidate: -candidate.logit)

    def _get_veto_reason(self, query: TextEmbedding, hit: SearchHit) -> str:
        procedure, performed_actions, requested_actions = (
            hit.indexed_request.procedure_features,
            get_performed_actions(hit.indexed_request),
            get_write_actions(query.normalized_text.verbs),
        )
        if hit.memory in self.corrected_memories:
            return "corrected"
        if (self.tools is not None and not procedure.tools <= self.tools) or any(
            value not in self.tool_enums.get(tool, {}).get(name, [value])
            for tool, name, value in procedure.operation_arguments
        ):
            return "tools"
        if procedure.has_side_effects and self.is_read_only:
            return "read_only"
        if (
            procedure.has_side_effects
            and performed_actions & self.forbidden_actions
            and not (performed_actions - self.forbidden_actions) & requested_actions
        ):
            return "negated"
        if (
            procedure.has_side_effects
            and self.is_prohibition
            and not _PROHIBITION.match(hit.indexed_request.embedding.normalized_text.text)
        ):
            return "negated"
        if are_opposite_actions(requested_actions, performed_actions):
            return "opposite"
        # A match on a long preamble says nothing about the requests after it.
        has_only_unembedded_requests = (
            bool(self.request_clauses) and self.request_clauses[0].start >= self._unembedded_start
        )
        is_preamble_match = query is self.task_embedding and has_only_unembedded_requests
        return "unlike" if is_preamble_match and not requested_actions & performed_actions else ""

    def _covers_clause(self, top_candidate: Candidate, clause: Clause) -> bool:
        requested_actions, performed_actions = (
            get_write_actions(clause.verbs),
            get_performed_actions(top_candidate.hit.indexed_request),
        )
        vocabulary = top_candidate.hit.indexed_request.procedure_features.vocabulary
        if clause.is_imperative and self._is_separate_request(top_candidate, clause):
            return False
        if (
            requested_actions & performed_actions
            or not clause.is_imperative
            or any(verb.stem in vocabulary for verb in clause.requested_verbs)
            or not (self.requested_actions & performed_actions or clause.start >= self._unembedded_start)
        ):
            return True
        # A generic verb may restate the task, unless its clause has its own sentence and value.
        has_own_sentence = self.clause_counts[clause.sentence] == 1
        return bool(requested_actions & GENERIC_ACTIONS) and not (
            has_own_sentence and any(word.value for word in clause.words)
        )

    def _is_separate_request(self, candidate: Candidate, clause: Clause) -> bool:
        """Whether `clause` has a value and objects that `candidate` lacks, while another clause matches its words."""
        known_stems = get_known_stems(candidate.hit.indexed_request)
        stems = _get_clause_stems(clause)
        object_stems = stems - {verb.stem for verb in clause.verbs}
        return (
            any(word.value for word in clause.words)
            and not object_stems & known_stems
            and 2 * len(stems & known_stems) <= len(stems)
            and any(
                other is not clause and 2 * len(_get_clause_stems(other) & known_stems) > len(_get_clause_stems(other))
                for other in self.request_clauses[:_MAX_SEARCHED_CLAUSES]
            )
        )

    def _select_for_clause(self, clause: Clause) -> Candidate | None:
        text = normalize_request(self.request, clause.start, clause.end)
        embedding = (
            self.task_embedding if text == self.task_embedding.normalized_text else embed_text(self.encoder, text)
        )
        may_stand_alone = len(self.request_clauses) > 1 and clause.is_imperative
        nearest_hits = self._filter_by_called_tools(self.search(embedding.sentence_vector))
        hits = [hit for hit in nearest_hits if hit.indexed_request.procedure_features.is_dialogue or may_stand_alone]
        clause_end = next(
            (other.start for other in self.request_clauses if other.start > clause.start), len(self.request.text)
        )
        ranked = self._score_hits(QuerySegment(embedding, self.task_embedding, clause), hits, clause_end)
        eligible = [
            candidate
            for candidate in ranked
            if candidate.hit.indexed_request.procedure_features.is_dialogue
            or (
                candidate.score >= _MIN_CLAUSE_SCORE
                and get_write_actions(clause.verbs) & get_performed_actions(candidate.hit.indexed_request)
                and not self._is_separate_request(candidate, clause)
            )
        ]
        top_candidate = (
            _select_top_candidate(eligible)
            if clause.is_imperative or self.has_dialogue_ids or len(self.request_clauses) == 1
            else None
        )
        return top_candidate and self._select_most_supported(top_candidate, eligible)

    def _select_most_supported(self, top_candidate: Candidate, ranked: list[Candidate]) -> Candidate:
        """Among usable candidates with the effect of `top_candidate`, maximize log(runs) + 4 * ranking_boost."""
        if not _was_requested(top_candidate):
            return top_candidate
        alternatives = [
            entry
            for entry in ranked
            if entry.is_usable
            and _was_requested(entry)
            and _get_effect_terms(entry) == _get_effect_terms(top_candidate)
        ]
        best = max(
            alternatives, key=lambda alternative: math.log(alternative.hit.runs) + 4 * alternative.hit.ranking_boost
        )
        return replace(best, logit=top_candidate.logit)


def _get_clause_stems(clause: Clause) -> frozenset[str]:
    verb_stems = {verb.stem for verb in clause.verbs}
    return get_content_stems(word.text for word in clause.words if not word.value) | verb_stems


def _is_compatible(candidate: Candidate, anchor: Candidate) -> bool:
    """Dialogue memories must share a step with `anchor`, since one conversation takes place in one system."""
    procedure, anchor_procedure = (
        candidate.hit.indexed_request.procedure_features,
        anchor.hit.indexed_request.procedure_features,
    )
    return (
        candidate is anchor
        or not (procedure.is_dialogue or anchor_procedure.is_dialogue)
        or bool(procedure.step_names & anchor_procedure.step_names)
    )


def _was_requested(candidate: Candidate) -> bool:
    return (
        candidate.hit.indexed_request.procedure_features.is_dialogue
        and candidate.hit.indexed_request.procedure_features.effects_requested
    )


def _collect_value_patterns(hits: list[SearchHit]) -> frozenset[str]:
    return frozenset().union(*(hit.indexed_request.procedure_features.id_patterns for hit in hits))


def _get_effect_terms(candidate: Candidate) -> frozenset[str]:
    procedure = candidate.hit.indexed_request.procedure_features
    return procedure.objects | {verb.stem for verb in procedure.verbs}


def _select_top_candidate(ranked: list[Candidate]) -> Candidate | None:
    """Return the best usable candidate, or None if a much better one is vetoed. `ranking_boost` breaks near ties."""
    best = next((candidate for candidate in ranked if candidate.veto not in ("tools", "corrected")), None)
    near_ties = [entry for entry in ranked if best and entry.score > best.score - 0.2]
    usable = [
        entry for entry in near_ties if entry.is_usable and not (best and best.veto and entry.logit < best.logit - 1)
    ]
    return max(usable, key=lambda candidate: candidate.logit + candidate.hit.ranking_boost, default=None)
