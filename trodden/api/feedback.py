from django.http import HttpResponse
from django.urls import path
from rest_framework.request import Request

from reuse.checking import CheckAnswer, CheckQuery, run_check
from reuse.feedback import outcomes
from trajectories.run import Outcome
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import decode_body
from trodden.api.schema import document_endpoint


class CheckView(ApiView):
    @document_endpoint(request=CheckQuery, response=CheckAnswer)
    def post(self, request: Request, id: str) -> HttpResponse:
        """Check `call` or, if it is absent, the run's completion. An agent key may check only its own recalls."""
        return build_json_response(run_check(key=self.key, recall_id=id, query=decode_body(request, CheckQuery)))


class RecallOutcomeView(ApiView):
    @document_endpoint(request=Outcome, response=outcomes.Receipt)
    def post(self, request: Request, id: str) -> HttpResponse:
        """Report the task's outcome. An agent key may report only on its own recalls, and its outcome is a claim."""
        receipt = outcomes.report_outcome(key=self.key, recall_id=id, outcome=decode_body(request, Outcome))
        return build_json_response(receipt)


urlpatterns = [
    path("recalls/<str:id>/check", CheckView.as_view()),
    path("recalls/<str:id>/outcome", RecallOutcomeView.as_view()),
]
