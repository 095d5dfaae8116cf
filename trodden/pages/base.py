"""View decorators and helpers: authentication, bank lookup, role checks and redirects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate

import msgspec
from django.contrib import messages
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh
from django_htmx.middleware import HtmxDetails

from banks.errors import RequestRefusedError
from banks.models import Bank, Member
from banks.services import get_user_banks
from trajectories.formats import FormatError

VIEWER, CURATOR, OWNER = Member.Role.VIEWER, Member.Role.CURATOR, Member.Role.OWNER


class PageRequest(HttpRequest):
    user: User
    htmx: HtmxDetails
    banks: list[Bank]
    bank: Bank
    may_curate: bool
    may_own: bool


PageView = Callable[Concatenate[PageRequest, ...], HttpResponse]
SecuredView = Callable[..., HttpResponseBase]


def secure_view(view: Callable[..., HttpResponseBase]) -> SecuredView:
    """Disable caching, and render Http404, PermissionDenied and BadRequest as an error page with their message."""

    @wraps(view)
    def wrapper(request: PageRequest, /, **arguments: Any) -> HttpResponseBase:
        try:
            if _has_nul_character(request):
                raise BadRequest("The request holds a NUL character.")
            response = view(request, **arguments)
        except Http404 as error:
            response = _render_error(request, 404, "Not found", error)
        except PermissionDenied as error:
            response = _render_error(request, 403, "Not allowed", error)
        except BadRequest as error:
            response = _render_error(request, 400, "That did not work", error)
        add_never_cache_headers(response)
        return response

    return wrapper


def require_sign_in(view: PageView) -> SecuredView:
    @secure_view
    @wraps(view)
    def wrapper(request: PageRequest, /, **arguments: Any) -> HttpResponse:
        if not request.user.is_authenticated:
            return HttpResponseClientRefresh() if request.htmx else redirect_to_login(request.get_full_path())
        request.banks = list(get_user_banks(user=request.user))
        return view(request, **arguments)

    return wrapper


def require_bank_role(
    *, get: Member.Role | None = None, post: Member.Role | None = None
) -> Callable[[PageView], SecuredView]:
    """Set `request.bank` from the URL's `<bank>`. `get` and `post` are the minimum roles; None disallows the method."""
    roles = {method: role for method, role in (("GET", get), ("HEAD", get), ("POST", post)) if role}

    def decorate(view: PageView) -> SecuredView:
        @require_sign_in
        @wraps(view)
        def wrapper(request: PageRequest, /, bank: str, **arguments: Any) -> HttpResponse:
            _attach_bank(request, bank)
            if request.method not in roles:
                return HttpResponseNotAllowed(roles)
            role = roles[request.method]
            has_role = {VIEWER: True, CURATOR: request.may_curate, OWNER: request.may_own}
            if not has_role[role]:
                raise PermissionDenied(f"This takes the {role} role in {bank}. One of its owners can give you that.")
            return view(request, **arguments)

        return wrapper

    return decorate


def build_bank_url(request: PageRequest, name: str, /, *arguments: object, **query: Any) -> str:
    """Return the URL of the route `name` in the current bank."""
    return reverse(name, args=[request.bank.name, *arguments], query=query)


def redirect_page(request: PageRequest, location: str) -> HttpResponse:
    """Redirect the whole page to `location`, for both htmx and plain requests."""
    return HttpResponseClientRedirect(location) if request.htmx else HttpResponseRedirect(location)


def redirect_back(request: PageRequest, fallback_url: str) -> HttpResponse:
    """Redirect to the referring page, keeping its query string, or to `fallback_url`."""
    referer = request.headers.get("Referer", "")
    return redirect_page(
        request, referer if url_has_allowed_host_and_scheme(referer, request.get_host()) else fallback_url
    )


@contextmanager
def flash_errors(request: PageRequest) -> Iterator[None]:
    """Suppress a service's validation error or refusal, and show it as a message on the next page."""
    try:
        yield
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
    except (RequestRefusedError, FormatError) as error:
        messages.error(request, str(error))


def get_posted_values[T](request: PageRequest, name: str, value_type: type[T]) -> list[T]:
    """Convert the values of the form field `name`, which the page's markup sets (such as selected row ids)."""
    try:
        return [msgspec.convert(value, value_type, strict=False) for value in request.POST.getlist(name)]
    except msgspec.ValidationError as error:
        raise BadRequest(f"The form's `{name}` cannot be read. Reload the page and try again.") from error


def _has_nul_character(request: PageRequest) -> bool:
    return any("\0" in value for data in (request.GET, request.POST) for _, values in data.lists() for value in values)


def _attach_bank(request: PageRequest, name: str) -> None:
    # The response does not reveal whether the bank exists.
    bank = next((bank for bank in request.banks if bank.name == name), None)
    if bank is None:
        raise Http404("There is no such bank, or you are not a member of it.")
    request.bank = bank
    request.may_curate, request.may_own = (
        request.user.is_superuser or get_user_banks(user=request.user, role=role).filter(pk=bank.pk).exists()
        for role in (CURATOR, OWNER)
    )
    if request.session.get("bank") != name:
        request.session["bank"] = name


def _render_error(request: PageRequest, status: int, title: str, error: Exception) -> HttpResponse:
    if request.htmx:
        return HttpResponse(str(error) or title, content_type="text/plain; charset=utf-8", status=status)
    return render(request, "error.html", {"title": title, "detail": str(error)}, status=status)
