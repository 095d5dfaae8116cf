"""Finds forgotten values by their keyed digests and replaces them with markers."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

from msgspec import Struct, inspect
from msgspec.structs import replace

from trajectories.analysis.prompt_values import retain_used_digests
from trajectories.redaction.replace import MARKER, SecretReplacer, encode_text
from trajectories.redaction.text_decoding import decode_text, encode_base64_like, iter_base64_texts, map_to_source
from trajectories.redaction.value_boundaries import get_enclosing_token, is_in_sentence, is_whole_value
from trajectories.run import Run

# In scripts written without spaces, each character is a word.
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|(?:[^\W_{_UNSPACED_SCRIPTS}]|[\u0300-\u036f])+")
# What may stand for a space of a value: a line break, a comma, a form's "+" or the separator of a slug.
_SPACE = re.compile(r",?[\s+]+|(?<=\w)[_.-](?=\w)")
_PHONE_NUMBER = re.compile(r"\d(?:[\s()+-]*\d){6,}")
_SIGILS = ("@", "#", "$")
_MAX_CACHED_WORDS = 20_000

# Struct fields that contain Trodden's own enum values and ids. Erasing them would make the Struct undecodable.
_STRUCTURAL_FIELDS = frozenset({"format", "role", "kind", "reason", "writer", "trace_id", "span_id", "parent_id"})


class ValueDigest(NamedTuple):
    """The digest of a normalized value. The other fields select the spans of a text whose digest is worth computing."""

    digest: str
    first_word_digest: str = ""
    word_count: int = 0


class _Replacement(NamedTuple):
    start: int
    end: int
    text: str


def _normalize_text(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def split_words(value: str) -> list[str]:
    return [_normalize_text(word) for word in _WORD.findall(decode_text(value))]


def _compute_digest(key: bytes, text: str) -> str:
    return hashlib.blake2s(encode_text(text), key=key).hexdigest()


def _compute_first_word_digest(key: bytes, word: str) -> str:
    return _compute_digest(key, f"opening:{_normalize_text(word)}")[:4]


def _normalize_spaces(value: str) -> str:
    return " ".join(_WORD.findall(value)) if _PHONE_NUMBER.fullmatch(value) else _SPACE.sub(" ", value)


def compute_value_digest(key: bytes, value: str, *, skip_sentences: bool = False) -> ValueDigest:
    """`skip_sentences` is for a name that is also a word: in lower case, it does not match inside a sentence."""
    value = decode_text(value)
    words = list(_WORD.finditer(value))
    start, end = words[0].start(), words[-1].end()
    form = _normalize_text(value[start:end])
    if len(words) == 1 and form.isalpha() and value.endswith(_SIGILS, 0, start):
        form = f"value:{value[start - 1]}{form}"
    elif _PHONE_NUMBER.fullmatch(form) or any(map(str.isspace, form)):
        form = f"value:{_normalize_spaces(form)}"
    else:
        form = f"name:{form}" if skip_sentences else f"value:{form}"
    return ValueDigest(_compute_digest(key, form), _compute_first_word_digest(key, words[0][0]), len(words))


def compute_subject_digest(key: bytes, subject: str) -> ValueDigest:
    normalized = subject.lower() if subject.isascii() else unicodedata.normalize("NFKC", subject).casefold()
    return ValueDigest(_compute_digest(key, f"subject:{normalized.strip()}"))


def _format_marker(digest: str) -> str:
    # Same format as a secret's marker, so equal values remain equal across steps and are excluded from notes.
    return f"[secret:{digest[:12]}]"


@cache
def _get_content_fields(struct_type: type[Struct]) -> list[str]:
    fields = cast(inspect.StructType, inspect.type_info(struct_type)).fields
    return [field.name for field in fields if field.name not in _STRUCTURAL_FIELDS and not _is_enumeration(field.type)]


def _is_enumeration(field_type: inspect.Type) -> bool:
    if isinstance(field_type, inspect.UnionType):
        return any(map(_is_enumeration, field_type.types))
    if isinstance(field_type, inspect.CollectionType):
        return _is_enumeration(field_type.item_type)
    return isinstance(field_type, inspect.LiteralType | inspect.EnumType)


class Eraser(SecretReplacer):
    def __init__(self, key: bytes, value_digests: Iterable[ValueDigest]) -> None:
        self._key = key
        self._digests: set[str] = set()
        self._word_counts: dict[str, set[int]] = defaultdict(set)
        for value_digest in value_digests:
            self._digests.add(value_digest.digest)
            if value_digest.word_count:
                self._word_counts[value_digest.first_word_digest].add(value_digest.word_count)
        self._subject_markers = {_format_marker(digest) for digest in self._digests}
        self._get_word_counts = lru_cache(_MAX_CACHED_WORDS)(self._find_word_counts)

    def erase[T](self, value: T) -> T:
        """Erase from text, JSON or a Struct. A Struct's field names, structural fields and integers are unchanged."""
        return cast(T, self.replace_value(value)) if self._word_counts else value

    def replace_value(self, value: Any) -> Any:
        if isinstance(value, Struct):
            fields = ((name, getattr(value, name)) for name in _get_content_fields(type(value)))
            return replace(
                value, **{name: self.replace_value(item) for name, item in fields if not isinstance(item, int)}
            )
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(self.replace_value, value))
        if isinstance(value, tuple | frozenset):
            return type(value)(map(self.replace_value, value))
        return super().replace_value(value)

    def erase_run(self, run: Run) -> Run:
        """Erase forgotten values from `run`. If its subject is forgotten, remove all of its content."""
        if self.is_forgotten_subject(run.subject):
            subject = _format_marker(compute_subject_digest(self._key, run.subject).digest)
            # The run is the subject's own, so the subject is also removed from inside a longer id.
            run_id = self._apply_replacements(run.id, self._iter_matches(run.id, allow_partial=True))
            return Run(format=run.format, task="", steps=[], id=self.erase(run_id), subject=subject)
        erased = self.erase(run)
        if erased == run:
            return run
        return replace(erased, prompt_digests=retain_used_digests(run.prompt_digests, erased.steps))

    def is_forgotten_subject(self, subject: str) -> bool:
        return bool(self._digests and subject) and compute_subject_digest(self._key, subject).digest in self._digests

    def is_erased_run(self, run: Run) -> bool:
        return not run.steps and run.subject in self._subject_markers

    def _record_match(self, text: str) -> None:
        """A hook that receives each replaced span as it is stored."""

    def _record_similar(self, text: str) -> None:
        """A hook that receives each longer value, or word in a sentence, that contains a value and is not replaced."""

    def _replace_segment(self, text: str) -> str:
        decoded = decode_text(text)
        replacements = [*self._iter_matches(decoded), *self._iter_base64_matches(decoded)]
        if decoded != text:
            if replacements:
                spans = map_to_source(text, [(start, end) for start, end, _ in replacements])
                replacements = [_Replacement(*span, item.text) for span, item in zip(spans, replacements, strict=True)]
            replacements += self._iter_matches(text, is_encoded=True)
        return self._apply_replacements(text, replacements)

    def _apply_replacements(self, text: str, replacements: Iterable[_Replacement]) -> str:
        segments, position = [], 0
        for start, end, replacement in sorted(replacements, key=lambda item: (item.start, -item.end)):
            if start >= position:
                self._record_match(text[start:end])
                segments += [text[position:start], replacement]
                position = end
        return "".join([*segments, text[position:]])

    def _iter_base64_matches(self, text: str) -> Iterator[_Replacement]:
        for start, end, content in iter_base64_texts(text):
            if (erased := self.replace_text(content)) != content:
                is_marker = MARKER.fullmatch(erased.strip())
                yield _Replacement(
                    start, end, is_marker[0] if is_marker else encode_base64_like(erased, text[start:end])
                )

    def _find_word_counts(self, first_word: str) -> list[int]:
        return sorted(self._word_counts.get(_compute_first_word_digest(self._key, first_word), ()), reverse=True)

    def _iter_matches(
        self, text: str, *, is_encoded: bool = False, allow_partial: bool = False
    ) -> Iterator[_Replacement]:
        """Yield a replacement for the longest forgotten value that starts at each word of `text`."""
        counts_by_first_word = {
            word: counts for word in set(_WORD.findall(text)) if (counts := self._get_word_counts(word))
        }
        words = list(_WORD.finditer(text)) if counts_by_first_word else []
        for index, word in enumerate(words):
            for word_count in counts_by_first_word.get(word[0], ()):
                if replacement := self._match_words(text, words[index : index + word_count], is_encoded, allow_partial):
                    yield replacement
                    break

    def _match_words(
        self, text: str, words: list[re.Match[str]], is_encoded: bool, allow_partial: bool
    ) -> _Replacement | None:
        start, end = words[0].start(), words[-1].end()
        # Release 0.1.0 stored this digest, which ignores punctuation, and did not decode the value first.
        words_digest = _compute_digest(self._key, " ".join(_normalize_text(word[0]) for word in words))
        if words_digest in self._digests:
            # That release also erased it from longer values, which must not come back. Another address may.
            allow_partial = allow_partial or "@" not in text[start:end]
        elif is_encoded and not text.endswith("\\", 0, start):
            # Decoding misreads only a backslash that is not an escape, as in `C:\Users\nancy`.
            return None
        elif not self._is_forgotten_value(text, start, end):
            return None
        if not (allow_partial or is_whole_value(text, start, end)):
            self._record_similar(get_enclosing_token(text, start, end))
            return None
        return _Replacement(start, end, _format_marker(words_digest))

    def _is_forgotten_value(self, text: str, start: int, end: int) -> bool:
        value = _normalize_text(text[start:end])
        forms = {value, _normalize_spaces(value)}
        if text.endswith(_SIGILS, 0, start):
            forms.add(text[start - 1] + value)
        if any(_compute_digest(self._key, f"value:{form}") in self._digests for form in forms):
            return True
        if _compute_digest(self._key, f"name:{value}") not in self._digests:
            return False
        if text[start:end].islower() and is_in_sentence(text, start, end):
            self._record_similar(text[max(start - 20, 0) : end + 20].strip())
            return False
        return True


class RecordingEraser(Eraser):
    """Collects the texts that it replaces, and the similar ones that it keeps, for a preview."""

    def __init__(self, key: bytes, value_digests: Iterable[ValueDigest]) -> None:
        super().__init__(key, value_digests)
        self.matched_texts: set[str] = set()
        self.similar_texts: set[str] = set()

    def _record_match(self, text: str) -> None:
        self.matched_texts.add(text)

    def _record_similar(self, text: str) -> None:
        self.similar_texts.add(text)
