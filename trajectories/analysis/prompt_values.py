"""Records which words of a run's arguments came from values in its system prompt, which is never stored."""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache

from trajectories.analysis.json_values import iter_leaves
from trajectories.analysis.language.words import split_identifier
from trajectories.run import Call, Step

# The value of `label: value`, `label=value`, `"label": "value"` or `<label>value<`. A sentence is too long to be one.
_LABELLED_VALUE = re.compile(r"""[:=：>] ?(?:"([^"\n]{1,200})"|'([^'\n]{1,200})'|([^\n<;"']{1,80})(?=[\n<;]|$))""")
# Inside a sentence, a capital letter marks a name.
_MID_SENTENCE_WORD = re.compile(r"(?<=[\w,] )[\w.@-]+")


def digest_word(word: str) -> int:
    return zlib.crc32(word.encode(errors="replace"))


def digest_prompt_values(prompts: Iterable[str], steps: list[Step]) -> list[int]:
    """Return digests of the words that are both in a value of `prompts` and in an argument of `steps`."""
    return retain_used_digests({digest for prompt in prompts for digest in _digest_values(prompt)}, steps)


def retain_used_digests(digests: Iterable[int], steps: list[Step]) -> list[int]:
    """Return the `digests` of words that an argument of `steps` contains.

    A digest of a word is easy to reverse, so call this again whenever text is removed from a run.
    """
    if not (candidates := set(digests)):
        return []
    arguments = [step.args for step in steps if isinstance(step, Call)]
    text = "\n".join(map(str, iter_leaves(arguments, include_key=lambda key: True)))
    return sorted(candidates.intersection(map(digest_word, set(split_identifier(text)))))


# Many runs share one prompt.
@lru_cache(maxsize=16)
def _digest_values(prompt: str) -> frozenset[int]:
    values = ["".join(groups) for groups in _LABELLED_VALUE.findall(prompt)]
    values += [word for word in _MID_SENTENCE_WORD.findall(prompt) if not word.islower() or "@" in word]
    return frozenset(map(digest_word, set(split_identifier("\n".join(values)))))
