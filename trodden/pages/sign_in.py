"""Sign-in, with throttling of failed attempts."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from trodden.models import SignInAttempt

WINDOW_MINUTES = 15
# The strictest limit applies to the pair, so that one address cannot lock an account out.
MAX_ATTEMPTS_PER_NAME_AND_ADDRESS = 5
MAX_ATTEMPTS_PER_ADDRESS = 30
MAX_ATTEMPTS_PER_NAME = 100


class ThrottledSignInForm(AuthenticationForm):
    error_messages = {**AuthenticationForm.error_messages, "invalid_login": "That name and password do not match."}

    def clean(self) -> dict[str, Any]:
        assert self.request
        identity = {"name": self.cleaned_data.get("username", ""), "address": _get_client_address(self.request)}
        attempts = SignInAttempt.objects
        attempts.filter(created__lt=timezone.now() - timedelta(minutes=WINDOW_MINUTES)).delete()
        # Inserted before counting, so that concurrent attempts count each other.
        attempt = attempts.create(**identity)
        if (
            attempts.filter(**identity).count() > MAX_ATTEMPTS_PER_NAME_AND_ADDRESS
            or attempts.filter(address=attempt.address).count() > MAX_ATTEMPTS_PER_ADDRESS
            or attempts.filter(name=attempt.name).count() > MAX_ATTEMPTS_PER_NAME
        ):
            attempt.delete()
            raise ValidationError(f"Too many failed attempts. Try again in {WINDOW_MINUTES} minutes.", "limited")
        cleaned_data = super().clean()
        if self.user_cache:
            attempts.filter(**identity).delete()
        return cleaned_data


class ThrottledAdminSignInForm(ThrottledSignInForm, AdminAuthenticationForm):
    pass


class SignInView(LoginView):
    template_name = "sign_in.html"
    form_class = ThrottledSignInForm

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_invalid(form)
        if form.has_error(NON_FIELD_ERRORS, "limited"):
            response.status_code = 429
            response["Retry-After"] = WINDOW_MINUTES * 60
        return response


def _get_client_address(request: HttpRequest) -> str:
    # The trusted proxy appends the last entry; a client can forge the others.
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.SECURE_PROXY_SSL_HEADER else ""
    return (forwarded.rpartition(",")[2].strip() or request.META.get("REMOTE_ADDR", ""))[:64]
