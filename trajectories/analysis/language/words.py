"""Tokenization, stemming and dictionary lookup."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

from simplemma.strategies import DefaultDictionaryFactory
from Stemmer import Stemmer

# Scripts written without spaces: each character counts as a word.
UNSPACED_SCRIPTS = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
LETTER = rf"[^\W_{UNSPACED_SCRIPTS}]"
WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]|{LETTER}+(?:['’](?:t|s|d|m|re|ve|ll)\b)?")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LETTER = re.compile(LETTER)


def make_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = make_word_set("""
    a about above after again all also am an and another any anything are aren't as at be because been before being
    below between both but by can can't cannot could d did didn't do does doesn't doing don't down during each either
    else ever every everything few for from further had has have having he he'd he's hello her here here's hers hey hi
    him his how i i'd i'll i'm i've if in into is isn't it it's its itself just kindly let let's ll may me might mine
    more most much must my myself need needs no nor not now of off oh ok okay on once one ones only onto or other our
    ours out over own per please pls quite re really s same shall she should shouldn't so some something such sure t
    than thank thanks that that's the their theirs them then there there's these they they've this those though through
    to too um under until up upon us ve very via want wanted wants was we we'd we'll we're we've well were what what's
    whatever when where wherever whether which whichever while who whoever whom whose why will with within without
    won't would yes yet you you'd you'll you're you've your yours
""")


@cache
def _load_dictionary() -> Mapping[str, str]:
    return DefaultDictionaryFactory().get_dictionary("en")


def normalize_text(text: str) -> str:
    """Returns the case-folded, NFKC-normalized form in which texts are compared."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def split_words(text: str) -> list[str]:
    return WORD.findall(normalize_text(text))


def split_identifier(identifier: str) -> list[str]:
    """Returns the words of `getOrder`, `get_order` or `shop.get-order`."""
    return split_words(_CAMEL_CASE_BOUNDARY.sub(" ", identifier))


@lru_cache(maxsize=50_000)
def get_lemma(word: str) -> str:
    word = word.removesuffix("'s")
    return _load_dictionary().get(word, word).lower()


@lru_cache(maxsize=50_000)
def get_stem(word: str) -> str:
    # Stemmer is not thread-safe, so each call creates one.
    return str(Stemmer("english", 0).stemWord(get_lemma(word)))


def get_content_stems(normalized_words: Iterable[str]) -> frozenset[str]:
    """Returns the stems of `normalized_words`, excluding function words."""
    return frozenset(get_stem(word) for word in normalized_words if word not in FUNCTION_WORDS)


def is_dictionary_word(word: str) -> bool:
    """Whether the dictionary contains `word` in lower case: true for "kettle", false for "Alice"."""
    word = normalize_text(word)
    return word in FUNCTION_WORDS or _load_dictionary().get(word.removesuffix("'s"), "").islower()


def has_only_dictionary_words(text: str) -> bool:
    """Whether `text` has at least one word, and all its words are dictionary words."""
    words = split_words(text)
    return bool(words) and all(map(is_dictionary_word, words))


def find_whole_value(text: str, value: str, start: int = 0) -> int:
    """Returns the index of `value` in `text`, not inside a longer word or number, or -1. Normalize both first."""
    position = text.find(value, start) if value else -1
    while position >= 0:
        end = position + len(value)
        if not (_continues_token(text, position - 1, position, -1) or _continues_token(text, end, end - 1, 1)):
            return position
        position = text.find(value, position + 1)
    return -1


def _continues_token(text: str, outside_index: int, inside_index: int, direction: int) -> bool:
    if not 0 <= outside_index < len(text) or not _LETTER.match(text, inside_index):
        return False
    next_index = outside_index + direction
    if (
        text[outside_index] == "."
        and text[inside_index].isdigit()
        and 0 <= next_index < len(text)
        and text[next_index].isdigit()
    ):
        return True
    return bool(_LETTER.match(text, outside_index))


def contains_whole_value(text: str, value: str) -> bool:
    return find_whole_value(text, value) >= 0
