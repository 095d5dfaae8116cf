"""The allowlist for literals in code. A literal that it does not accept becomes a slot."""

import builtins
import json
import re
from collections import Counter
from functools import cached_property
from keyword import iskeyword
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from memory.distil import procedure_builder
from memory.distil.code import sql
from memory.distil.code.quoting import SQL, URL
from memory.distil.code.routes import classify_segments
from memory.distil.code.vocabulary import CONVENTIONS, EXTENSIONS, SOURCE_EXTENSIONS, TOOL_WORDS, VARIABLE_WORDS
from memory.distil.origins import ValueTrace
from memory.distil.result_fields import is_field_name
from memory.procedure import format_placeholder
from trajectories.analysis.language.lexicon import STATE_WORDS
from trajectories.analysis.language.words import (
    contains_whole_value,
    get_lemma,
    get_stem,
    is_dictionary_word,
    normalize_text,
    split_identifier,
    split_words,
)

_FORMAT = re.compile(r"(?:%[-0-9.]{0,3}[a-zA-Z]|\\[ntdws]|[\W_]|T(?=%))*")
_PATH = re.compile(r"[^\s]*/[^\s]*|[^\s/@]+\.[A-Za-z]\w{0,6}")
_WILDCARD_PADDING = re.compile(r"([%*\s]*)(.*?)([%*\s]*)", re.DOTALL)
_MAX_STRUCTURED_LENGTH = 4_000
_MAX_SAMPLED_RESULTS = 40


class LiteralTemplater:
    """Templates the literals of one run. Set `step_number` to the step that contains them."""

    def __init__(self, builder: procedure_builder.ProcedureBuilder, step_number: int = 0) -> None:
        self.builder, self.step_number, self.task = builder, step_number, builder.tracer.task
        # Origins of values that the agent copied from a later result than their first occurrence.
        self.trace_overrides: dict[str, ValueTrace] = {}
        # The words in the names of the called functions and their parameters.
        self.interface_words: set[str] = set()
        # The directories of the source files that the run edits.
        self.source_directories: set[str] = set()

    @cached_property
    def task_values(self) -> set[str]:
        """The normalized values in the task, and their individual words."""
        values = [value.text for value in self.task.parse.values]
        return {*map(normalize_text, values), *(word for value in values for word in split_words(value))}

    @cached_property
    def result_values(self) -> set[str]:
        """The normalized values of the named fields in tool results."""
        results = list(self.builder.tracer.results.values())[:_MAX_SAMPLED_RESULTS]
        return {normalize_text(field.text) for source in results for field in source.fields if field.key}

    def is_in_task(self, text: str) -> bool:
        return contains_whole_value(self.task.normalized_text, normalize_text(text))

    def to_relative_path(self, path: str) -> str:
        return get_relative_path(path, self.builder.run.scope)

    def allow_text(self, text: str) -> str:
        self.builder.vocabulary.append(text)
        return text

    def is_field(self, key: str) -> bool:
        """Whether `key` can be the name of a field, a column or an option."""
        parts = split_identifier(key)
        if not key.isascii() or not 0 < len(key) < 50 or any(value.text == key for value in self.task.parse.values):
            return False
        known_flags = [part in self.interface_words or part in VARIABLE_WORDS or part in TOOL_WORDS for part in parts]
        return bool(parts) and all(
            is_known or (is_field_name(part) and (is_dictionary_word(part) or part not in self.task_values))
            for part, is_known in zip(parts, known_flags, strict=True)
        )

    def is_key(self, key: str) -> bool:
        """Whether `key`, in a mapping or a query string, is the name of a field and not data."""
        return self.is_field(key) and not self.builder.provenance.is_data_key(key)

    def has_instance_segment(self, path: str) -> bool:
        """Whether a directory or the file name of `path` is instance data. Source trees belong to the repository."""
        stem, _, extension = path.rpartition(".")
        if extension in SOURCE_EXTENSIONS or path in self.source_directories:
            return False
        repository_name = self.builder.run.scope.rpartition("/")[2]
        segments = [segment for segment in (stem or path).split("/") if segment != repository_name]
        return any(map(self.builder.provenance.is_instance_value, segments))

    def is_vocabulary(self, text: str) -> bool:
        """Whether `text` is punctuation, a format string, or a conventional name or state that is not in the task."""
        if len(text) < 30 and _FORMAT.fullmatch(text) and text.isascii():
            return True
        normalized_text = normalize_text(text).strip()
        if normalized_text in CONVENTIONS and normalized_text not in self.task_values:
            return True
        return normalized_text in STATE_WORDS and not self.is_in_task(text)

    def template_as_slot(self, value: Any, name: str, *, hint: str = "", is_scope_specific: bool = False) -> str:
        """Return the placeholder of the slot for `value`.

        `is_scope_specific` marks part of a repository or a schema, which can become a constant even if the run read it
        from a result.
        """
        texts = procedure_builder.extract_scalars(value) or [str(value)]
        name = re.sub(r"\W", "_", name) if name.isascii() else "value"
        trace = self.trace_overrides.get(texts[0]) or self.builder.tracer.trace_value(
            texts[0][:2_000], self.step_number, name
        )
        hint = hint if trace.kind not in ("task", "user") else ""
        slot = self.builder.get_or_create_slot(name, texts, trace, is_list=isinstance(value, list), hint=hint)
        slot.numeric = isinstance(value, int | float) and not isinstance(value, bool)
        is_constant_candidate = trace.kind in ("agent", "computed") or (is_scope_specific and trace.kind != "task")
        if is_constant_candidate and not is_personal_path(texts[0]):
            is_environment = is_scope_specific and not self.has_instance_segment(texts[0])
            self.builder.propose_constant(slot, value, name, is_environment=is_environment)
        return format_placeholder(slot.name)

    def template_string(self, text: str, name: str) -> str:
        """Return the template of an arbitrary string. `name` is the preferred slot name."""
        if self.is_vocabulary(text):
            return self.allow_text(text)
        if structured := self.template_structured(text, name):
            return structured
        if len(text) < 300 and _PATH.fullmatch(text):
            return self.template_path(text, name)
        scheme, _, rest = text.partition(" ")
        if rest and normalize_text(scheme).rstrip(":") in ("authorization", "bearer", "content-type", "accept"):
            return f"{self.allow_text(scheme)} {self.template_string(rest, 'token')}"
        if len(text) < 60 and not self.is_copied(text) and (parts := self._split_at_task_value(text)):
            return (
                self.template_fragment(parts[0], name)
                + self.template_as_slot(parts[1], "value")
                + self.template_fragment(parts[2], name)
            )
        padding_match = _WILDCARD_PADDING.fullmatch(text) if len(text) < 300 else None
        if padding_match:
            return f"{padding_match[1]}{self.template_as_slot(padding_match[2], name)}{padding_match[3]}"
        return self.template_as_slot(text, name)

    def template_structured(self, text: str, name: str) -> str | None:
        """Return the template of SQL, a URL or JSON, or None if `text` is none of these or was copied verbatim."""
        if len(text) > _MAX_STRUCTURED_LENGTH or self.is_in_task(text):
            return None
        if SQL.match(text):
            return sql.template_sql(text, self)
        try:
            if URL.match(text) and self.builder.tracer.trace_value(text, self.step_number, name).kind != "step":
                return self.template_url(text)
            if text.lstrip().startswith(("{", "[{")):
                return self._template_json(json.loads(text), name)
        except ValueError, RecursionError:
            pass
        return None

    def _template_json(self, value: Any, name: str) -> str:
        if isinstance(value, dict) and all(map(self.is_key, value)):
            members = (f'"{self.allow_text(key)}": {self._template_json(item, key)}' for key, item in value.items())
            return "{" + ", ".join(members) + "}"
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return f"[{self._template_json(value[0], name)}]"
        if value is None:
            return "null"
        placeholder = self.template_as_slot(value, name)
        return f'"{placeholder}"' if isinstance(value, str) else placeholder

    def template_url(self, text: str) -> str:
        """Return the template of a URL, or of a path and query without a host."""
        parts = urlsplit(text)
        host = parts.netloc.rpartition("@")[2]
        start = f"{parts.scheme}://{self.template_as_slot(host, 'host', is_scope_specific=True)}" if host else ""
        segments, name = [], "id"
        raw_segments = [unquote(segment) for segment in parts.path.split("/")]
        for segment, is_route in zip(raw_segments, classify_segments(raw_segments, self), strict=True):
            if is_route:
                segments.append(self.allow_text(segment))
                name = get_lemma(normalize_text(segment)) or name
            else:
                segments.append(self.template_as_slot(segment, name))
        query = [
            f"{self.allow_text(key)}={value and self.template_as_slot(value, key)}"
            if self.is_key(key)
            else self.template_as_slot(key, "option")
            for key, value in parse_qsl(parts.query, keep_blank_values=True)
        ]
        url = start + "/".join(segments)
        return f"{url}?{'&'.join(query)}" if query else url

    def template_path(self, text: str, name: str) -> str:
        """Return the template of a path. It is a single slot unless it contains a value from the task."""
        if self.is_vocabulary(text.removeprefix("./").rstrip("/")):
            return self.allow_text(text)
        name = name if re.search("file|path|dir|folder|test|database", name) else "path"
        if not self.is_in_task(text) and (parts := self._split_at_task_value(text)):
            return (
                self.template_fragment(parts[0], "folder")
                + self.template_as_slot(parts[1], name)
                + self.template_fragment(parts[2], "name")
            )
        if pattern := re.fullmatch(r"(.*/)?(\*+\.)(\w+)", text):
            extension = (
                pattern[3]
                if pattern[3] in EXTENSIONS and not self.is_in_task(pattern[3])
                else self.template_as_slot(pattern[3], "type")
            )
            return self.template_fragment(pattern[1] or "", "folder") + pattern[2] + extension
        return self.template_as_slot(get_relative_path(text, self.builder.run.scope), name, is_scope_specific=True)

    def is_copied(self, text: str) -> bool:
        if self.is_in_task(text):
            return True
        return self.builder.tracer.trace_value(text, self.step_number).kind in ("step", "observation", "user")

    def _split_at_task_value(self, text: str) -> tuple[str, str, str] | None:
        """Partition `text` at the longest task value in it. A version number may have the prefix "v"."""
        task_values = [value.text for value in self.task.parse.values if len(value.text) > 2]
        contained_values = [
            value for value in task_values if contains_whole_value(text, value) or f"v{value}" in text.split()
        ]
        return (
            text.partition(max(contained_values, key=len))
            if contained_values and text not in contained_values
            else None
        )

    def template_fragment(self, text: str, name: str) -> str:
        """Template the `text` before or after a task value in a path or a short string."""
        body = text
        while "." in body and body.rpartition(".")[2] in EXTENSIONS:
            body = body.rpartition(".")[0]
        core = body.rstrip("/_-.") if name == "folder" and body.startswith("/") else body.strip("/_-.:,%* ")
        if core in ("", "v"):
            return self.allow_text(text)
        before, _, after = text.partition(core)
        core_template = (
            self.allow_text(core)
            if self.is_vocabulary(core)
            else self.template_as_slot(core, name, is_scope_specific=True)
        )
        return before + core_template + self.allow_text(after)


def get_relative_path(path: str, scope: str) -> str:
    """Return `path` relative to the repository root, whose directory name is the last component of `scope`."""
    root = scope.rstrip("/").rpartition("/")[2]
    relative_path = path.partition(f"/{root}/")[2] if root and path.startswith("/") else ""
    return (relative_path or path).removeprefix("./")


def is_personal_path(path: str) -> bool:
    """Whether `path` may be outside the working directory, where it can contain a username or a hostname."""
    return bool(re.search(r"(?:^|[\s=:])(?:[/~\\]|\.\./)|(?:^|/)(?:home|users)/", path, re.IGNORECASE))


class VariableRenamer:
    """Renames variables, using only `allowed_words` and generic programming words that are not in `value_words`."""

    def __init__(self, allowed_words: set[str], value_words: set[str]) -> None:
        self._allowed_stems, self._value_words = set(map(get_stem, allowed_words)), value_words
        self._new_names: dict[str, str] = {}
        self._used_names: set[str] = set()
        self._name_counts: Counter[str] = Counter()

    def __call__(self, name: str, fallback: str = "value") -> str:
        if name not in self._new_names:
            base = "_".join(filter(self._is_safe, split_identifier(name))).lstrip("0123456789_") or fallback
            base = base.upper() if name.isupper() else base
            base = fallback if base != name and (hasattr(builtins, base) or iskeyword(base)) else base
            if base != name and hasattr(builtins, base):
                base += "_"
            new_name = base
            while new_name in self._used_names:
                self._name_counts[base] += 1
                new_name = f"{base}{self._name_counts[base] + 1}"
            self._used_names.add(new_name)
            self._new_names[name] = new_name
        return self._new_names[name]

    def _is_safe(self, word: str) -> bool:
        is_generic = word in VARIABLE_WORDS or (len(word) == 1 and word.isascii() and word.isalpha())
        return (get_stem(word) in self._allowed_stems and word.isascii()) or (
            is_generic and word not in self._value_words
        )
