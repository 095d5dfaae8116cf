from django.http import HttpResponse
from rest_framework.request import Request

from banks.models import Key
from reuse.bank_state import BankState
from reuse.schemas import Answer, Query
from reuse.services import handle_recall
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body
from trodden.api.schema import document_endpoint
from trodden.monitoring import RECALLS


class RecallView(ApiView):
    @document_endpoint(request=Query, response=Answer, summary="Get a note for a task, or the reason for none")
    def post(self, request: Request) -> HttpResponse:
        return build_recall_response(self.key, self.bank_state, decode_body(request, Query))


def build_recall_response(key: Key, state: BankState, query: Query) -> HttpResponse:
    answer = handle_recall(bank_id=key.bank_id, key=key, query=query, state=state)
    RECALLS.labels(answer.reason).inc()
    return build_json_response(answer)
