from django.http import HttpResponse
from django.shortcuts import redirect, render

from trodden.pages.base import PageRequest, require_sign_in


@require_sign_in
def open_last_bank(request: PageRequest) -> HttpResponse:
    """Redirect to the most recently opened bank."""
    names = [bank.name for bank in request.banks]
    if not names:
        return render(request, "no_bank.html")
    last_name = request.session.get("bank")
    return redirect(f"/b/{last_name if last_name in names else names[0]}/")
