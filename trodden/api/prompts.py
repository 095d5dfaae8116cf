from django.http import HttpResponse
from msgspec import Struct
from rest_framework.request import Request

from reuse.schemas import Answer, Query
from trajectories.factories import get_format_limits
from trajectories.formats.next_prompt import detect_new_run
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body
from trodden.api.recall import build_recall_response
from trodden.api.schema import document_endpoint


class Prompt(Struct):
    """`log` is the session's transcript so far, as JSON Lines. Tool results may be omitted."""

    prompt: str
    cwd: str = ""
    log: str = ""


class PromptView(ApiView):
    @document_endpoint(
        request=Prompt, response=Answer, summary="Get a note for a Claude Code prompt, unless it is a follow-up"
    )
    def post(self, request: Request) -> HttpResponse:
        body = decode_body(request, Prompt)
        run = detect_new_run(body.prompt, cwd=body.cwd, log=body.log, limits=get_format_limits())
        if run is None:
            return build_json_response(
                Answer(id="", reason="follow_up", detail="The prompt does not begin a new task.")
            )
        return build_recall_response(self.key, self.bank_state, Query(task=run.task, scope=run.scope))
