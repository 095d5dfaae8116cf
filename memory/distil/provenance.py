"""Decides by origin whether text of a run belongs to its environment or is instance data.

Text belongs to the environment if each word comes from the tools' own names and descriptions, or is technical
vocabulary. Anything else is instance data, even if its origin is unknown, until runs of different subjects agree on it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from memory.distil.technical_words import is_technical_word
from trajectories.analysis.json_values import iter_leaves, map_leaves
from trajectories.analysis.language.values import find_values
from trajectories.analysis.language.words import get_lemma, split_identifier
from trajectories.analysis.prompt_values import digest_word
from trajectories.run import Run

if TYPE_CHECKING:
    from memory.distil.origins import ValueSource

_PATH_SEGMENT = re.compile(r"[^.\[\]]+")
# A word of a key in snake case or camel case.
_KEY_WORD = re.compile(r"[A-Z]+(?![a-z])\d?|[A-Z]?[a-z]+\d?")
_WILDCARD_RUN = re.compile(r"\*(?:[_ /-]*\*)+")
_MAX_VALUE_LENGTH = 80


class Provenance:
    def __init__(self, run: Run, sources: Sequence[ValueSource]) -> None:
        self._run, self._sources = run, sources
        self._prompt_digests = frozenset(run.prompt_digests)
        self._subject_words = frozenset(split_identifier(run.subject))
        self._code_words: set[str] = set()

    def add_interface_names(self, names: Iterable[str]) -> None:
        """Accept the words of `names`: the functions and parameters that the run's code calls."""
        self._code_words.update(_get_base_form(word) for name in names for word in split_identifier(name))

    def is_environment_word(self, word: str) -> bool:
        """Whether the normalized `word` may be shown on the evidence of this run alone."""
        if is_technical_word(word):
            return True
        base_form = _get_base_form(word)
        if any(form in self._name_words or form in self._code_words for form in (base_form, get_lemma(word))):
            return True
        # A description can be written for one user.
        return base_form in self._description_words and not self.is_subject_word(word)

    def is_environment_text(self, text: str) -> bool:
        words = split_identifier(text)
        return bool(words) and all(map(self.is_environment_word, words))

    def is_from_prompt(self, text: str) -> bool:
        """Whether each word of `text` is in a value of the system prompt, and one is not the environment's."""
        words = split_identifier(text) if self._prompt_digests else []
        is_in_prompt = bool(words) and all(digest_word(word) in self._prompt_digests for word in words)
        return is_in_prompt and not self.is_environment_text(text)

    def is_instance_value(self, text: str) -> bool:
        """Whether the run shows `text` to be data: a value of a result, of a user's turn or of the system prompt."""
        words = split_identifier(text)
        if all(map(is_technical_word, words)):
            return False
        names_subject = any(word in self._subject_words and not self.is_environment_word(word) for word in words)
        return names_subject or " ".join(words) in self._values or self.is_from_prompt(text)

    def is_data_key(self, key: str) -> bool:
        """Whether the run shows the mapping key `key` to be data, such as a person's name, and not a field's name."""
        if self.is_instance_value(key):
            return True
        if self.is_environment_text(key) or key in self._record_keys:
            return False
        return key in self._result_keys or self._user_words.issuperset(split_identifier(key))

    def is_parameter(self, name: str) -> bool:
        return name in self._parameter_names

    def mask_path(self, path: str) -> str:
        """Replace each word of the result path `path` that may be instance data with `*`."""

        def mask_segment(segment: re.Match[str]) -> str:
            # A field that one call returns and another takes is part of the interface.
            if segment[0] in self._shared_keys:
                return segment[0]
            if self.is_instance_value(segment[0]) and segment[0] not in self._parameter_names:
                return "*"
            return _WILDCARD_RUN.sub("*", _KEY_WORD.sub(mask_word, segment[0]))

        def mask_word(word: re.Match[str]) -> str:
            return word[0] if self.is_environment_word(word[0].lower()) else "*"

        prefix = "the keys of " if path.startswith("the keys of ") else ""
        masked_path = prefix + _PATH_SEGMENT.sub(mask_segment, path.removeprefix(prefix))
        return "" if masked_path == "*" != path else masked_path

    def is_subject_word(self, word: str) -> bool:
        """Whether the normalized `word` is in the run's subject or in a value of its system prompt."""
        return word in self._subject_words or digest_word(word) in self._prompt_digests

    @cached_property
    def _values(self) -> set[str]:
        """The short values of results' named fields and of the user's turns, as words joined by spaces."""
        fields = (field for source in self._sources if not source.is_user_text for field in source.fields)
        texts = {field.text for field in fields if field.key and len(field.text) <= _MAX_VALUE_LENGTH}
        values = {" ".join(split_identifier(text)) for text in texts}
        for source in self._sources:
            for span in source.parse.values if source.is_user_text else ():
                words = split_identifier(span.text)
                values.update([" ".join(words), *(words if span.kind in ("name", "email") else ())])
        return values

    @cached_property
    def _user_words(self) -> set[str]:
        return {word for source in self._sources if source.is_user_text for word in split_identifier(source.text)}

    @cached_property
    def _key_sets(self) -> set[frozenset[str]]:
        """The keys of each kind of object in the results."""
        keys_by_parent = defaultdict(set)
        for source in self._sources:
            for path in {field.path for field in source.fields} if not source.is_user_text else ():
                keys = _PATH_SEGMENT.findall(path)
                for depth, key in enumerate(keys):
                    keys_by_parent[source.step_number, *keys[:depth]].add(key)
        return set(map(frozenset, keys_by_parent.values()))

    @cached_property
    def _result_keys(self) -> frozenset[str]:
        return frozenset().union(*self._key_sets)

    @cached_property
    def _record_keys(self) -> set[str]:
        """The keys of objects that have a key of the environment. An object's keys are all fields or all data."""
        return {key for keys in self._key_sets if any(map(self.is_environment_text, keys)) for key in keys}

    @cached_property
    def _shared_keys(self) -> set[str]:
        """The keys of records that arguments have too, at any depth."""
        arguments = [call.args for _, call in self._run.iter_calls()]
        keys = set(iter_leaves(map_leaves(arguments, lambda leaf: None), include_key=lambda key: True))
        return {key for key in keys & self._record_keys if not self.is_instance_value(key)}

    @cached_property
    def _parameter_names(self) -> set[str]:
        """The declared parameters, and those that calls pass unless they are data."""
        declared = {name for tool in self._run.tools for name, _ in iter_properties(tool.parameters)}
        passed = {name for _, call in self._run.iter_calls() for name in call.args} - declared
        return declared | {name for name in passed if not self._is_data_parameter(name)}

    def _is_data_parameter(self, name: str) -> bool:
        # Not `is_instance_value`, which depends on the parameter names.
        words = split_identifier(name)
        is_data = " ".join(words) in self._values or all(map(self.is_subject_word, words))
        return is_data and not all(map(is_technical_word, words))

    @cached_property
    def _name_words(self) -> set[str]:
        tool_names = {tool.name for tool in self._run.tools} | {call.tool for _, call in self._run.iter_calls()}
        return {_get_base_form(word) for name in tool_names | self._parameter_names for word in split_identifier(name)}

    @cached_property
    def _description_words(self) -> set[str]:
        descriptions = [tool.description for tool in self._run.tools] + [
            str(schema.get("description", ""))
            for tool in self._run.tools
            for _, schema in iter_properties(tool.parameters)
        ]
        return set().union(*map(_extract_description_words, descriptions))


def _get_base_form(word: str) -> str:
    # Not the stem, and not a gerund's lemma: "billing" must not admit "bill".
    return word if word.endswith("ing") else get_lemma(word)


def iter_properties(schema: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the schema of each property that the JSON Schema `schema` declares, at any depth."""
    if isinstance(schema, dict):
        if isinstance(properties := schema.get("properties"), dict):
            yield from ((name, value) for name, value in properties.items() if isinstance(value, dict))
        schema = list(schema.values())
    for item in schema if isinstance(schema, list) else ():
        yield from iter_properties(item)


# Many runs share their tools.
@lru_cache(maxsize=1_000)
def _extract_description_words(description: str) -> frozenset[str]:
    """The base forms of `description`, without the names and identifiers in it."""
    pieces, position = [], 0
    for span in find_values(description):
        if span.kind != "quote" or not span.text.replace(" ", "").isalpha() or not span.text.islower():
            pieces.append(description[position : span.start])
            position = span.end
    return frozenset(map(_get_base_form, split_identifier(" ".join([*pieces, description[position:]]))))
