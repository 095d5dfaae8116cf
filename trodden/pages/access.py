"""Access settings: banks, members, keys and the user's password."""

from django import forms
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import F
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path

from banks import members as membership
from banks import services
from banks.models import Bank, Key, Member, Role
from trodden.pages.base import (
    OWNER,
    PageRequest,
    build_bank_url,
    flash_errors,
    get_posted_values,
    redirect_page,
    require_bank_role,
    require_sign_in,
)
from trodden.pages.paging import paginate_rows


class BankForm(forms.ModelForm[Bank]):
    class Meta:
        model = Bank
        fields = ["name"]
        help_texts = {"name": "Letters, digits and _ . - such as support-agent. Nothing is ever served across banks."}


class MemberForm(forms.Form):
    name = forms.CharField(label="Account name", max_length=150)
    role = forms.ChoiceField(choices=Member.Role.choices)


class KeyForm(forms.Form):
    name = forms.CharField(max_length=100, required=False, widget=forms.TextInput({"placeholder": "Where it is used"}))
    role = forms.ChoiceField(choices=Role.choices)


@require_sign_in
def create_bank(request: PageRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied("Only an administrator may make a bank.")
    form = BankForm(request.POST or None)
    if form.is_valid():
        return redirect("runs", services.ensure_bank(name=form.cleaned_data["name"]).name)
    return render(request, "settings/form.html", {"form": form, "title": "New bank", "button": "Make the bank"})


@require_sign_in
def change_password(request: PageRequest) -> HttpResponse:
    form = PasswordChangeForm(request.user, request.POST or None)
    form.fields["new_password1"].help_text = "At least 8 characters, and not a common password."
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        messages.success(request, "Changed your password.")
        return redirect("home")
    return render(request, "settings/form.html", {"form": form, "title": "Your password", "button": "Change it"})


@require_bank_role(get=OWNER, post=OWNER)
def manage_members(request: PageRequest) -> HttpResponse:
    form, secret = MemberForm(request.POST or None), ""
    if form.is_valid():
        try:
            user, secret = _get_or_create_account(request, form.cleaned_data["name"])
            membership.set_role(bank=request.bank, user=user, role=Member.Role(form.cleaned_data["role"]))
        except ValidationError as error:
            form.add_error("name", error.messages)
        else:
            messages.success(request, f"{user} now has the {form.cleaned_data['role']} role.")
            if not secret:
                return redirect_page(request, build_bank_url(request, "members"))
            form = MemberForm()
    page = paginate_rows(request, request.bank.members.select_related("user").order_by("user__username"))
    return render(
        request, "settings/members.html", {"form": form, "page": page, "secret": secret, "roles": Member.Role.choices}
    )


def _get_or_create_account(request: PageRequest, name: str) -> tuple[User, str]:
    if user := User.objects.filter(username=name).first():
        return user, ""
    # An owner who created the account would know its password, and so gain access to any bank it joins later.
    if not request.user.is_superuser:
        raise ValidationError("No account has that name. An administrator can make one.")
    return membership.create_account(name=name)


@require_bank_role(post=OWNER)
def update_member(request: PageRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(request.bank.members, pk=pk).user
    role = next(iter(get_posted_values(request, "role", Member.Role)), None)
    with flash_errors(request):
        membership.set_role(bank=request.bank, user=user, role=role)
        messages.success(request, f"{user} now has the {role} role." if role else f"Removed {user}.")
    if user == request.user and role != OWNER:
        # The user can no longer open the members page.
        return redirect("home")
    return redirect_page(request, build_bank_url(request, "members"))


@require_bank_role(get=OWNER, post=OWNER)
def manage_keys(request: PageRequest) -> HttpResponse:
    form, secret = KeyForm(request.POST or None), ""
    if form.is_valid():
        # Rendered without a redirect, which would require storing the secret.
        _, secret = services.create_key(bank=request.bank, **form.cleaned_data)
        form = KeyForm()
    page = paginate_rows(request, request.bank.keys.order_by(F("revoked").desc(nulls_first=True), "-pk"))
    return render(request, "settings/keys.html", {"form": form, "page": page, "secret": secret})


@require_bank_role(post=OWNER)
def revoke_key(request: PageRequest, pk: int) -> HttpResponse:
    key = get_object_or_404(Key, bank=request.bank, pk=pk)
    services.revoke_key(key=key)
    messages.success(request, f"Revoked the key “{key}”.")
    return redirect_page(request, build_bank_url(request, "keys"))


global_urlpatterns = [
    path("banks/new", create_bank, name="new-bank"),
    path("password", change_password, name="password"),
]
urlpatterns = [
    path("settings/members", manage_members, name="members"),
    path("settings/members/<int:pk>", update_member, name="member"),
    path("settings/keys", manage_keys, name="keys"),
    path("settings/keys/<int:pk>/revoke", revoke_key, name="revoke-key"),
]
