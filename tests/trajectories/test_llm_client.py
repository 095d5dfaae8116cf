import gc
import inspect
import logging
import traceback
from typing import Literal

import pytest
from msgspec import Struct

from tests.support.llm_server import ENDLESS_REPLY, run_mock_llm
from trajectories.llm_client import LLMError, is_configured, request_completion


class Reason(Struct):
    text: str = ""


class Verdict(Struct):
    verdict: Literal["yes", "no"]
    reasons: list[Reason] = []


def test_a_reply_is_decoded(llm_server, settings):
    settings.LLM_KEY = "sample-key"
    settings.LLM_URL += "/"
    llm_server.replies.append({"verdict": "yes", "reasons": [{"text": "привет"}]})
    assert request_completion("Judge.", "The run.", Verdict) == Verdict("yes", [Reason("привет")])
    assert llm_server.prompts == ["The run."]
    assert llm_server.requests[0]["model"] == "mock"
    assert llm_server.headers[0]["Authorization"] == "Bearer sample-key"


def test_the_schema_is_strict_at_every_level(llm_server):
    llm_server.replies.append({"verdict": "no"})
    request_completion("", "", Verdict)
    schema = llm_server.requests[0]["response_format"]["json_schema"]["schema"]
    assert (schema["type"], schema["required"]) == ("object", ["verdict", "reasons"])
    assert schema["$defs"]["Reason"]["additionalProperties"] is False
    assert schema["$defs"]["Reason"]["properties"] == {"text": {"type": "string"}}
    assert "Authorization" not in llm_server.headers[0]


@pytest.mark.parametrize(
    "reply",
    [401, 500, "private words", {"verdict": "private words"}, b"<private words>", b'{"choices": []}', b"\xff"]
    + [b'{"choices": [{"message": {"content": null}}]}', pytest.param({"verdict": "no", "": " " * 10**6}, id="huge")],
)
def test_a_failure_raises_llm_error_without_prompt_or_response_text(llm_server, caplog, reply):
    caplog.set_level(logging.DEBUG)
    llm_server.replies.append(reply)
    prompt = "private words"
    with pytest.raises(LLMError) as raised:
        request_completion(prompt, prompt, Verdict)
    assert prompt not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_the_timeout_applies_to_a_slowly_streamed_response(llm_server, settings):
    settings.LLM_TIMEOUT = 0.5
    llm_server.replies.append(ENDLESS_REPLY)
    with pytest.raises(LLMError, match="no answer within"):
        request_completion("", "", Verdict)


def test_a_connection_failure_raises_llm_error(settings):
    with run_mock_llm(settings):
        pass
    with pytest.raises(LLMError, match="ConnectError"):
        request_completion("", "", Verdict)


def test_no_endpoint_is_configured_by_default():
    assert not is_configured()
    with pytest.raises(LLMError, match="No LLM endpoint"):
        request_completion("", "", Verdict)


def test_an_oversized_response_leaves_no_async_generator_open(llm_server):
    llm_server.replies.append(b" " * 5_000_000)
    with pytest.raises(LLMError, match="exceeds"):
        request_completion("", "", Verdict)
    assert [item for item in gc.get_objects() if inspect.isasyncgen(item) and item.ag_frame] == []
