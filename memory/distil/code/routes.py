"""Tells the segments of a URL's path that name a route from those that pick a record, by position and origin."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from memory.distil.technical_words import is_technical_word
from trajectories.analysis.language.clauses import find_tool_verb
from trajectories.analysis.language.words import get_lemma, get_stem, make_word_set, split_identifier

if TYPE_CHECKING:
    from memory.distil.code.literal_templates import LiteralTemplater

_PREFIX = re.compile(r"|v\d|api|rest")
# Some APIs name a collection of people in the singular.
_PERSON_COLLECTIONS = make_word_set("account author customer home member owner patient people person profile u user")


def classify_segments(segments: Sequence[str], literals: LiteralTemplater) -> Iterator[bool]:
    """Yield for each of `segments` whether it is part of the route."""
    follows_collection = follows_id = False
    for index, segment in enumerate(segments):
        if _PREFIX.fullmatch(segment):
            yield True
            continue
        if not segment.islower() or not literals.is_field(segment) or _is_data(segment, literals):
            is_route = False
        elif follows_collection:
            # This is where a record's key goes.
            is_route = all(map(is_technical_word, split_identifier(segment))) or _is_requested(segment, literals)
        else:
            next_segment = "".join(segments[index + 1 : index + 2])
            precedes_id = any(map(str.isdigit, next_segment))
            # Before a collection stands its owner, whose name may look like a plural.
            is_collection = _is_plural(segment) and not _is_plural(next_segment)
            is_known = is_collection or literals.builder.provenance.is_environment_text(segment)
            is_route = is_known or follows_id or precedes_id or _is_requested(segment, literals)
        yield is_route
        follows_collection = is_route and (_is_plural(segment) or segment in _PERSON_COLLECTIONS)
        follows_id = not is_route


def _is_data(segment: str, literals: LiteralTemplater) -> bool:
    if segment in literals.result_values or segment in literals.task_values:
        return True
    if literals.builder.provenance.is_instance_value(segment):
        return True
    return literals.is_in_task(segment) and not _is_plural(segment) and not find_tool_verb(segment)


def _is_plural(segment: str) -> bool:
    words = split_identifier(segment)
    return bool(words) and words[-1].endswith("s") and get_lemma(words[-1]) != words[-1]


def _is_requested(segment: str, literals: LiteralTemplater) -> bool:
    """Whether `segment` is a verb that the task asks for."""
    verbs = (verb for clause in literals.task.parse.clauses for verb in clause.requested_verbs)
    return any(verb.stem == get_stem(segment) for verb in verbs)
