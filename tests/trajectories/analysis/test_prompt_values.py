import pytest

from trajectories.analysis.prompt_values import digest_word
from trajectories.formats.events import MessageEvent, ToolCallEvent
from trajectories.formats.transcript import build_run
from trajectories.redaction import Redactor


def read_run(prompt, **arguments):
    events = [MessageEvent("system", prompt), MessageEvent("user", "Send it"), ToolCallEvent("send", arguments)]
    return build_run("test", events)


@pytest.mark.parametrize(
    "prompt",
    [
        'Send parcels quickly. The customer: {"first_name": "rose", "town": "bath"}',
        "Send parcels quickly.\nCustomer: rose\nTown: bath",
        "Send parcels quickly. <customer>rose</customer><town>bath</town>",
        "Send parcels quickly. You are helping Rose, who lives in Bath.",
    ],
)
def test_only_prompt_values_that_an_argument_contains_are_digested(prompt):
    assert read_run(prompt, shares={"rose": 1}, speed="quickly").prompt_digests == [digest_word("rose")]


def test_no_digest_of_a_redacted_secret_remains():
    run = read_run("Password: swordfish\nCustomer: rose", password="swordfish", name="rose")
    assert digest_word("swordfish") in run.prompt_digests
    assert Redactor(b"k" * 32).redact_run(run).prompt_digests == [digest_word("rose")]
