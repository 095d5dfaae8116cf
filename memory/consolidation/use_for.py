"""Selects a memory's "use for" line among its runs' request templates, and derives its title from that line."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from memory.consolidation.merge import RunProcedure
from memory.distil.output_masking import MASK
from memory.procedure import PLACEHOLDER, Procedure, format_placeholder
from trajectories.analysis.language import lexicon
from trajectories.analysis.language.clauses import find_name_verb
from trajectories.analysis.language.words import FUNCTION_WORDS, get_content_stems, normalize_text, split_words

_SENTENCE_BOUNDARY = re.compile(r"(?<=[.?]) |(?<=…) (?=[A-Z][a-z])")
_CLAUSE_BOUNDARY = re.compile(r",? (?:and|then|but|that|which) |[,:;] ")
_TRAILING_FILLER = re.compile(rf"(?:( {MASK}),? {MASK}| and| for me)$")
_MIN_TITLE_LENGTH, _MAX_TITLE_LENGTH = 30, 90
_MAX_TITLE_SLOTS = 3
# A text with more masks per content word or placeholder than this is unreadable.
_MAX_TITLE_MASK_RATIO, _MAX_USE_FOR_MASK_RATIO = 0.4, 0.7


def describe_procedure(procedure: Procedure, run_procedures: Sequence[RunProcedure]) -> Procedure:
    """Return the merged `procedure` with `use_for` and `request_title`. Both use only words of the runs' templates."""
    templates = [run.procedure.use_for for run in run_procedures]
    templates = [template for template in templates if _is_readable(template, _MAX_USE_FOR_MASK_RATIO)]
    operation_stems = _extract_stems(procedure.title)
    # One turn of a conversation rarely names the job as well as its side effect does, and may ask for something else.
    is_named_by_effect = procedure.dialogue and bool(procedure.effects)
    if is_named_by_effect:
        templates = [template for template in templates if _extract_stems(template) & operation_stems]
    stem_counts = Counter(stem for template in templates for stem in _extract_stems(template))

    def score_template(template: str) -> float:
        """Highest for a short template with the words of the other requests and of the operations."""
        stems = _extract_stems(template)
        mean_frequency = sum(stem_counts[stem] for stem in stems) / len(templates) / len(stems)
        similarity = len(stems & operation_stems) / len(stems | operation_stems)
        return mean_frequency + similarity - 0.2 * template.count(MASK) - 0.02 * len(template.split())

    use_for = _remove_preamble(max(templates, key=score_template, default=""))
    request_title = "" if is_named_by_effect else _extract_title(use_for)
    return replace(procedure, use_for=use_for, request_title=request_title or _append_slots(procedure))


def get_display_title(procedure: Procedure) -> str:
    """Return the title that curators see. A note has `procedure.title`, since it may hold no earlier task's text."""
    return procedure.request_title or procedure.title


def _extract_stems(template: str) -> frozenset[str]:
    return get_content_stems(split_words(PLACEHOLDER.sub(" ", template)))


def _is_readable(template: str, max_mask_ratio: float) -> bool:
    stem_count = len(_extract_stems(template))
    term_count = stem_count + len(PLACEHOLDER.findall(template))
    return stem_count > 0 and term_count > 1 and template.count(MASK) <= max_mask_ratio * term_count


def _remove_preamble(template: str) -> str:
    """Return `template` without an opening such as "Hi, could you please"."""
    tokens = template.split()
    text = " ".join(tokens[_find_main_word(tokens) :])
    return text[:1].upper() + text[1:]


def _extract_title(template: str) -> str:
    """Return the leading clauses of the first readable sentence of `template`, or ""."""
    for sentence in _SENTENCE_BOUNDARY.split(template):
        title = _remove_preamble(sentence).rstrip(".?")
        if len(title) > _MAX_TITLE_LENGTH:
            ends = [match.start() for match in _CLAUSE_BOUNDARY.finditer(title, _MIN_TITLE_LENGTH, _MAX_TITLE_LENGTH)]
            title = title[: ends[-1]] if ends else f"{title[:_MAX_TITLE_LENGTH].rpartition(' ')[0]} {MASK}"
        title = _TRAILING_FILLER.sub(lambda match: match[1] or "", title)
        if _is_readable(title, _MAX_TITLE_MASK_RATIO) and not title.startswith(MASK):
            return title
    return ""


def _find_main_word(tokens: Sequence[str]) -> int:
    """Return the index of the first question word, negation or verb if only a preamble precedes it, otherwise 0."""
    for index, word in enumerate(normalize_text(token).rstrip(",:;") for token in tokens):
        if word in lexicon.QUESTION_WORDS or word in lexicon.NEGATIONS:
            return index
        if word not in FUNCTION_WORDS and word not in (normalize_text(MASK), "like", "help"):
            return index if find_name_verb(word) else 0
    return 0


def _append_slots(procedure: Procedure) -> str:
    """Return `procedure.title` with the slots that the task fills, or "" if there are none."""
    names = [slot.name for slot in procedure.slots if slot.origin.kind == "task" and not procedure.dialogue]
    placeholders = ", ".join(map(format_placeholder, names[:_MAX_TITLE_SLOTS]))
    return f"{procedure.title} with {placeholders}" if names else ""
