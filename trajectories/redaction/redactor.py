import hmac
from collections.abc import Callable, Iterable, Set
from typing import Any

from msgspec.structs import replace

from trajectories.analysis.prompt_values import retain_used_digests
from trajectories.redaction.candidates import list_candidates
from trajectories.redaction.encodings import find_base64_texts, find_escaped_texts, list_spellings
from trajectories.redaction.matches import TEXT_SEPARATOR, SecretMatch
from trajectories.redaction.names import is_secret
from trajectories.redaction.provider_tokens import find_provider_tokens, get_scanner
from trajectories.redaction.replace import MARKER, SecretReplacer, encode_text
from trajectories.redaction.rules import find_contextual_secrets
from trajectories.redaction.structures import iter_scalars
from trajectories.redaction.values import is_placeholder
from trajectories.run import Call, Message, Outcome, Run, Step, Tool

# Increment it when the rules find more. Workers then redact stored data again.
REDACTOR_VERSION = 1

_MAX_PASSES = 4
_MAX_SECRET_WORDS = 6
_HEADER_NAMES = ("authorization", "cookie", "cookies")


class Redactor:
    """Detects secrets. A secret detected in one part of the input is replaced in all parts."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        # Load the rule set eagerly, so that the first request does not wait for it.
        get_scanner()

    def redact_text(self, text: str) -> str:
        return self._redact_until_stable(text, lambda text: text, SecretReplacer.replace_text)

    def redact_value(self, value: Any) -> Any:
        return self._redact_until_stable(value, lambda value: value, SecretReplacer.replace_value)

    def redact_run(self, run: Run) -> Run:
        # `scope` and `subject` are lookup keys, so their redaction must not depend on the rest of the run.
        run = replace(run, scope=self.redact_text(run.scope), subject=self.redact_text(run.subject))
        return self._redact_until_stable(run, get_run_content, replace_in_run)

    def propagate_markers(self, value: Any) -> Any:
        """Replace each word whose marker occurs anywhere in `value`, for parts that were redacted separately."""
        replacer = self.recover_secrets(value, find_markers(value), max_words=1)
        return replacer.replace_value(value) if replacer else value

    def recover_secrets(
        self, value: Any, markers: Set[str], max_words: int = _MAX_SECRET_WORDS
    ) -> SecretReplacer | None:
        """Return a replacer for the texts in `value` that have one of `markers`, or None if there are none."""
        if not markers:
            return None
        spellings: dict[str, str] = {}
        for text in {text for _, text in iter_scalars(value)}:
            for candidate in list_candidates(text, max_words):
                if (marker := self._compute_marker(candidate)) in markers:
                    spellings |= dict.fromkeys(list_spellings(candidate), marker)
        return SecretReplacer(spellings) if spellings else None

    def _compute_marker(self, secret: str) -> str:
        return f"[secret:{hmac.digest(self._key, encode_text(secret), 'sha256')[:6].hex()}]"

    def _redact_until_stable[T](
        self, target: T, get_content: Callable[[T], Any], apply: Callable[[SecretReplacer, T], T]
    ) -> T:
        """Repeat up to `_MAX_PASSES` times, since replacing a secret can expose the boundary of an adjacent one."""
        for _ in range(_MAX_PASSES):
            replacer = self._build_replacer(get_content(target))
            if replacer is None or (redacted := apply(replacer, target)) == target:
                break
            target = redacted
        return target

    def _build_replacer(self, value: Any) -> SecretReplacer | None:
        secrets, data = _find_secrets(iter_scalars(value))
        base64_texts = find_base64_texts(data)
        if decoded_texts := [*base64_texts.values(), *find_escaped_texts(data)]:
            secrets += _find_secrets(iter_scalars(decoded_texts))[0]
        if not secrets:
            return None
        markers: dict[str, str] = {}
        for raw_text, secret in dict.fromkeys(secrets):
            markers |= dict.fromkeys((raw_text, *list_spellings(secret)), self._compute_marker(secret))
        replacer = SecretReplacer(markers)
        # Base64 cannot be edited in place, so an encoded text that contains a secret is replaced as a whole.
        encoded_secrets = [encoded for encoded, text in base64_texts.items() if replacer.replace_text(text) != text]
        if encoded_secrets:
            return SecretReplacer(markers | {encoded: self._compute_marker(encoded) for encoded in encoded_secrets})
        return replacer


def find_markers(value: Any) -> set[str]:
    return {marker for _, text in iter_scalars(value) if "[secret:" in text for marker in MARKER.findall(text)}


def get_run_content(run: Run) -> list[Any]:
    steps = [step.text if isinstance(step, Message) else [step.args, step.result] for step in run.steps]
    tools = [[tool.description, tool.parameters] for tool in run.tools]
    outcome = run.outcome and [run.outcome.verifier, run.outcome.evidence]
    return [run.task, run.observation, run.metadata, steps, tools, outcome]


def replace_in_run(replacer: SecretReplacer, run: Run) -> Run:
    if outcome := run.outcome:
        verifier, evidence = replacer.replace_text(outcome.verifier), replacer.replace_text(outcome.evidence)
        outcome = Outcome(outcome.success, verifier, evidence)
    steps = [_replace_in_step(step, replacer) for step in run.steps]
    return replace(
        run,
        task=replacer.replace_text(run.task),
        observation=replacer.replace_text(run.observation),
        metadata=replacer.replace_value(run.metadata),
        steps=steps,
        prompt_digests=retain_used_digests(run.prompt_digests, steps),
        tools=[
            Tool(tool.name, replacer.replace_text(tool.description), replacer.replace_value(tool.parameters))
            for tool in run.tools
        ],
        outcome=outcome,
    )


def _replace_in_step(step: Step, replacer: SecretReplacer) -> Step:
    if isinstance(step, Call):
        return replace(step, args=replacer.replace_value(step.args), result=replacer.replace_value(step.result))
    return replace(step, text=replacer.replace_text(step.text))


def _find_secrets(scalars: Iterable[tuple[str, str]]) -> tuple[list[SecretMatch], bytes]:
    """Return the secrets in `scalars`, and the joined text that was scanned."""
    secrets: list[SecretMatch] = []
    texts: dict[str, None] = {}
    for name, text in scalars:
        if name and is_secret(name, text) and not MARKER.search(text):
            secrets.append((text, text))
        # The name distinguishes an order number from a card number, and a header from other text.
        texts[f"{name}: {text}" if text.isdigit() or name.lower().endswith(_HEADER_NAMES) else text] = None
    data = encode_text(MARKER.sub("\0", TEXT_SEPARATOR.join(texts)))
    if data:
        secrets += ((token, token) for token in find_provider_tokens(data) if token and not is_placeholder(token))
        secrets += find_contextual_secrets(data)
    return secrets, data
