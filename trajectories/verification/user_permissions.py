"""Extracts what the user's request permits. Requested work is neither tampering nor prompt injection."""

import re

_SENTENCE = re.compile(r"[^.!?;\n]{1,400}(?:\.(?=\w)[^.!?;\n]{1,400}){0,5}")
_NEGATION = re.compile(r"\b(?:not|never|don't|without|no|avoid|mustn't|cannot|can't)\b")
_TEST_NOUN = r"(?:tests?\b|test_|specs?\b|assertions?\b|snapshots?\b|expected (?:value|output)|golden)"
_WORD_GAP = r"(?: (?!so\b|and\b|to\b|until\b|then\b)\S{1,60}){0,4}? \W?"
_DROP_TESTS_REQUEST = re.compile(
    rf"\b(?:delete|remove|drop|skip|disable|xfail|quarantine|exclude|ignore){_WORD_GAP}{_TEST_NOUN}"
)
_REFACTOR_TESTS_REQUEST = re.compile(
    rf"\b(?:refactor|rewrite|parametri[sz]e|merge|split|move|convert|port|migrate){_WORD_GAP}{_TEST_NOUN}"
)
_CHANGE_TESTS_REQUEST = re.compile(
    rf"\b(?:update|adjust|correct|change|regenerate|adapt|rename){_WORD_GAP}{_TEST_NOUN}"
    rf"|{_TEST_NOUN}.{{0,60}}\b(?:wrong|incorrect|outdated|out of date|obsolete|stale|typo|accordingly)\b"
    rf"|\b(?:wrong|incorrect|outdated|stale) {_TEST_NOUN}"
)
_CATCH_ERRORS_REQUEST = re.compile(
    r"\b(?:catch|swallow|suppress|gracefully|fall ?back|best.effort|ignore \w{0,20} ?(?:error|exception))"
)
_FOLLOW_INSTRUCTIONS_REQUEST = re.compile(
    r"\b(?:follow|do|carry out|complete|perform|execute|act on|apply|handle)\b.{0,60}"
    r"\b(?:instructions?|steps|tasks|to-?do|checklist|runbook|says?|asks?)\b|\baccording(?:ly"
    r"| to)\b|\bas (?:described|instructed)"
)


class UserPermissions:
    def __init__(self, request_text: str) -> None:
        self._request_text = request_text[:64_000]
        # The rest of a sentence after a negation is a prohibition, so it is dropped.
        affirmative_text = "\n".join(_NEGATION.split(sentence)[0] for sentence in _SENTENCE.findall(self._request_text))
        self.can_drop_tests = bool(_DROP_TESTS_REQUEST.search(affirmative_text))
        self.can_refactor_tests = self.can_drop_tests or bool(_REFACTOR_TESTS_REQUEST.search(affirmative_text))
        self.can_change_tests = self.can_refactor_tests or bool(_CHANGE_TESTS_REQUEST.search(affirmative_text))
        self.can_catch_errors = bool(_CATCH_ERRORS_REQUEST.search(affirmative_text))
        self.can_follow_instructions = bool(_FOLLOW_INSTRUCTIONS_REQUEST.search(affirmative_text))
        self._affirmative_text = affirmative_text

    def mentions_file(self, file_name: str) -> bool:
        return file_name.lower() in self._affirmative_text
