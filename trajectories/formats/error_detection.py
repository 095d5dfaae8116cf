"""Detects a failed tool call from the text of its result."""

import re

_PREFIX_LENGTH = 400
_EXIT_CODE = re.compile(
    r"\A(?:(?:Chunk ID|Wall time|Command): .*\n){0,3}"
    r"(?:<returncode>|exit[ _]?code:? ?|(?:Process|Command) (?:exited|failed|finished) with (?:exit )?code )(-?\d+)"
    r'|\A\{\s*"(?:returncode|return_code|exit_code|exitCode)": ?(-?\d+)',
    re.IGNORECASE,
)
_LABEL = re.compile(r"(?:(?:observation|(?:api |code |execution )?output|result)\s?:\s*)?(?:```\w*\s*)?", re.IGNORECASE)
_ERROR = re.compile(
    r"(?i:error|fatal|exception)(?: ?[:!\[(]|\s*\Z| - )"
    r"|[A-Za-z]{2,20} [Ee]rror:|Error (?:[a-z]+ing|in|while|when|from|code|\d+)[ :]"
    r"|An? (?:unexpected )?(?:error|exception) occurred"
    r"|Traceback \(most recent call last\)|[\w.]{1,80}(?:Error|Exception)(?::|\(|\s*\Z)|\[(?:ERROR|Error)\]"
    r"|<(?:tool_use_)?error>|(?i:(?:code )?execution failed)"
    r"""|\{\s*["']error["']:\s*(?:true|True|["'][^"']|\{\s*["'])"""
)


def is_error_result(result: str) -> bool:
    prefix = result[:_PREFIX_LENGTH].lstrip()
    label = _LABEL.match(prefix)
    prefix = prefix[label.end() :] if label else prefix
    if exit_code := _EXIT_CODE.match(prefix):
        return int(exit_code[1] or exit_code[2]) != 0
    return bool(_ERROR.match(prefix))
