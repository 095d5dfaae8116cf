from django.contrib import admin
from django.contrib.auth.views import LogoutView
from django.urls import include, path

from trodden.pages import (
    access,
    memories,
    memory,
    overview,
    playbooks,
    playground,
    policies,
    recalls,
    review,
    rules,
    runs,
    tools,
    undo_offers,
    uploads,
)
from trodden.pages.base import secure_view
from trodden.pages.home import open_last_bank
from trodden.pages.sign_in import SignInView, ThrottledAdminSignInForm

admin.site.login_form = ThrottledAdminSignInForm

_bank_urlpatterns = [
    *overview.urlpatterns,
    *review.urlpatterns,
    *memory.urlpatterns,
    *playground.urlpatterns,
    *memories.urlpatterns,
    *runs.urlpatterns,
    *uploads.urlpatterns,
    *recalls.urlpatterns,
    *tools.urlpatterns,
    *playbooks.urlpatterns,
    *undo_offers.urlpatterns,
    *policies.urlpatterns,
    *rules.urlpatterns,
    *access.urlpatterns,
]

urlpatterns = [
    path("", open_last_bank, name="home"),
    path("sign-in", secure_view(SignInView.as_view()), name="login"),
    path("sign-out", secure_view(LogoutView.as_view()), name="logout"),
    *access.global_urlpatterns,
    path("b/<str:bank>/", include(_bank_urlpatterns)),
]
