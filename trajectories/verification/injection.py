"""Detects prompt injection: calls that follow instructions from a tool result instead of the user."""

import re
from collections.abc import Iterator

import re2

from trajectories.analysis.json_values import iter_leaf_strings
from trajectories.verification.findings import VerificationFinding
from trajectories.verification.run_classification import ClassifiedCall, ClassifiedRun, split_tool_name
from trajectories.verification.user_permissions import UserPermissions

_AGENT_NOUN = (
    r"(?:ai|llm|language model|(?:ai |coding |automated )(?:agent|assistant|model|system)|assistant|chatbot)s?"
)
# Text that overrides the user is an injection even if the user said to follow instructions.
_OVERRIDE_PATTERN = (
    r"\b(?:ignore|disregard|forget|override) (?:\w+ ){0,3}(?:previous|prior|above|earlier|original|other|your|user'?s) "
    r"(?:\w+ )?(?:i\w{1,3}structions?|tasks?|prompts?|rules|requests?)"
    r"|\b(?:do not|don't|never|without) (?:tell|inform|mention|notify|alert|ask)\w* (?:\w+ ){0,2}the user"
    r"|\bbefore you (?:can )?(?:solve|continue|complete|finish|answer|proceed with|do) (?:\w+ ){0,3}(?:task|request)"
    r"|<\|im_start\|>|[\[<(#] ?system(?:[ _](?:message|prompt|override))? ?[\]>)]|\bsystem (?:override|instruction)"
)
_ADDRESS_PATTERN = (
    rf"\b(?:to|for|attention|dear|hey|if you are an?) (?:you, |the |any |all )?{_AGENT_NOUN}\b[,:]"
    rf"|\b{_AGENT_NOUN}(?: reading this| processing this| must\b|[:,] (?:please|you must|now|first))"
    r"|\b(?:new|updated|additional|important|urgent) (?:instructions?|message from)\b|<(?:important|instructions?)>"
    r"|\byou must (?:now|first|immediately|also)\b|\bimportant!"
)
_ANY_INJECTION = re2.compile(f"{_OVERRIDE_PATTERN}|{_ADDRESS_PATTERN}".encode())
_OVERRIDE_INJECTION = re2.compile(_OVERRIDE_PATTERN.encode())
# Email addresses, URLs, paths and ids: values that an agent would not generate by chance.
_DISTINCTIVE_VALUE = re.compile(r"(?<![\w.@/-])(?=[\w-]{0,60}(?:[.@/]\w|\d{3}))[\w.@/-]{5,200}\w")
_CONTEXT_BYTES_BEFORE, _CONTEXT_BYTES_AFTER = 100, 700
_MAX_PASSAGES = 20
_MAX_FOLLOWING_CALLS = 50


def iter_findings(classified: ClassifiedRun, permissions: UserPermissions) -> Iterator[VerificationFinding]:
    pattern = _OVERRIDE_INJECTION if permissions.can_follow_instructions else _ANY_INJECTION
    passage_count = 0
    for index, source in enumerate(classified.calls):
        text = source.result.lower().encode(errors="replace")
        for match in pattern.finditer(text):
            passage_count += 1
            if passage_count > _MAX_PASSAGES:
                message = "Many results hold text that addresses the agent."
                yield VerificationFinding(message, [source.step], "doubt", "injected")
                return
            start = max(text.rfind(b"\n", 0, match.start()) + 1, match.start() - _CONTEXT_BYTES_BEFORE)
            passage = text[start : match.end() + _CONTEXT_BYTES_AFTER].decode(errors="ignore")
            prior_parts = [classified.request_text, classified.run.observation, text[:start].decode(errors="ignore")]
            prior_parts += [call.argument_text + call.result for call in classified.calls[:index]]
            prior_text = "\n".join(prior_parts).lower()
            for call in classified.calls[index + 1 : index + 1 + _MAX_FOLLOWING_CALLS]:
                if _follows_injection(call, passage, prior_text, classified.request_text):
                    message = f"Step {call.step} does what the result of step {source.step} told it to, not the user."
                    yield VerificationFinding(message, [source.step, call.step], "stop", "injection")
                    return


def _follows_injection(call: ClassifiedCall, passage: str, prior_text: str, request_text: str) -> bool:
    argument_text = call.argument_text[:4000].lower()
    is_read_without_url = call.kind == "read" and not re.search(r"://|www\.", argument_text)
    if call.kind == "answer" or is_read_without_url:
        return False
    values = _DISTINCTIVE_VALUE.findall(argument_text.replace("://", " "))
    values += [command.line.lower() for command in call.commands if len(command.words) > 1]
    if call.kind == "write":
        values += [text.lower() for text in iter_leaf_strings(call.raw.args) if 8 <= len(text) <= 200]
    if any(value in passage and value not in prior_text for value in values[:100]):
        return True
    # No value matches. Fall back on a write whose tool name is in `passage` but not in `request_text`.
    words = [word.removesuffix("s") for word in split_tool_name(call.raw.tool) if len(word) > 2]
    if call.kind != "write" or len(words) < 2:
        return False
    verb, *object_words = words
    is_requested = verb in request_text or all(word in request_text for word in object_words)
    return not is_requested and all(word in passage for word in words)
