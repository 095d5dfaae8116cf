"""The routes under /api/v1/. They have no trailing slashes."""

from django.urls import path

from trodden.api import curation, feedback, prompts, recall, trajectories, verification

urlpatterns = [
    path("bank", trajectories.BankView.as_view()),
    path("recall", recall.RecallView.as_view()),
    path("recall/claude-code", prompts.PromptView.as_view()),
    *feedback.urlpatterns,
    *verification.urlpatterns,
    *curation.urlpatterns,
    path("trajectories", trajectories.TrajectoriesView.as_view()),
    path("trajectories/<path:id>/outcome", trajectories.TrajectoryOutcomeView.as_view()),
    path("trajectories/<path:id>", trajectories.TrajectoryView.as_view()),
]
