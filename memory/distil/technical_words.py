"""The closed vocabulary of programs' interfaces, which a note may show whichever run it came from.

A word that is missing here is only masked, so the list fails safe. It must hold no word that is also a common name
(`bill`, `grant`, `mark`, `max`, `will`) or that says something private about a person.
"""

from memory.distil.code.vocabulary import EXTENSIONS, TOOL_WORDS
from trajectories.analysis.language.lexicon import INTERFACE_WORDS, STATE_WORDS
from trajectories.analysis.language.words import FUNCTION_WORDS, get_lemma, make_word_set

_FIELD_WORDS = make_word_set("""
    amount annual answer api argument attachment attribute author availability balance batch body category channel city
    class code color colour command connection cost count country currency current cursor daily data database date day
    deadline default department description destination device directory discount domain duration eligible email end
    entry environment expiry fee field first flag format frequency header host hour id image index input key kind
    language last length level limit line link list location meta metadata method minute mode model month monthly name
    note number object offset origin output owner parameter parent password path payload period phase phone plan policy
    port postcode price primary priority property quantity query range rate rating reason recipient record ref reference
    region reply resource response result row schema score sender server session size sku slot source stage start state
    street subject table target tax text time timestamp timezone title token topic total tracking type uid unit url
    username uuid value variable variant version week weekly year yearly zip zone
""")
_OPTION_WORDS = make_word_set("""
    ascending auto basic critical debug descending express external fast full high internal large local low manual
    medium normal private prod production public read remote slow small staging standard urgent warning write
""")
_OPERATION_WORDS = make_word_set("""
    add assign attach build call cancel change choose clear click copy create delete deploy download edit enter export
    fetch find get import insert install invite load lock move publish refresh refund remove rename reset restart
    restore retry run send set share show submit subscribe sync unsubscribe update upload use validate view
""")
_ERROR_WORDS = make_word_set("""
    allowed already authenticated authentication authorization authorized bad busy conflict constraint credential
    defined deprecated duplicate empty enough exceed exist expected forbidden found greater illegal incorrect
    insufficient integer keyword least less malformed many match maximum minimum mismatch module negative non null
    optional permitted positional positive possible provide quota refused require specify string successfully syntax
    timeout unable unauthorized undefined unexpected unique unknown unrecognized unsupported wrong
""")
# These are also names, or they give a person's gender.
_PERSONAL_FUNCTION_WORDS = make_word_set("may will he he'd he's her hers him his she")

_GRAMMAR_WORDS = FUNCTION_WORDS - _PERSONAL_FUNCTION_WORDS
_TECHNICAL_WORDS = _GRAMMAR_WORDS.union(
    _FIELD_WORDS, _OPTION_WORDS, _OPERATION_WORDS, _ERROR_WORDS, INTERFACE_WORDS, STATE_WORDS, TOOL_WORDS, EXTENSIONS
)


def is_technical_word(word: str) -> bool:
    """Whether the normalized `word` is in the vocabulary, in any inflection. `line2` counts as `line`."""
    word = word[:-1] if word[-1:].isdigit() and word[:-1].isalpha() else word
    return word in _TECHNICAL_WORDS or (word not in FUNCTION_WORDS and get_lemma(word) in _TECHNICAL_WORDS)
