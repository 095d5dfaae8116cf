from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse

from banks.errors import RequestRefusedError
from banks.models import Bank, Forgotten
from curation import erasure
from curation.admin.base import BankFilter, CuratorAdmin, get_author, get_curated_banks
from curation.models import Erasure

_REFRESH_SECONDS = 2
_KIND_CHOICES = [
    ("value", "A value, such as an email address. A marker replaces it wherever it is a whole value."),
    ("subject", "A subject. Every run sent with this subject is emptied, and it is removed elsewhere as a value."),
]


class ForgetForm(forms.Form):
    bank: forms.ModelChoiceField[Bank] = forms.ModelChoiceField(None)
    kind = forms.ChoiceField(label="Forget", choices=_KIND_CHOICES, initial="value", widget=forms.RadioSelect)
    text = forms.CharField(label="Value or subject", widget=forms.TextInput({"autocomplete": "off", "size": 50}))

    def __init__(self, request: HttpRequest, banks: QuerySet[Bank]) -> None:
        super().__init__(request.POST or None, initial={"bank": banks.first() if banks.count() == 1 else None})
        self.fields["bank"].queryset = banks  # type: ignore[attr-defined]


@admin.register(Forgotten)
class ForgottenAdmin(CuratorAdmin[Forgotten]):
    list_display = ("created", "bank", "kind", "__str__")
    list_display_links = None
    list_filter = (("bank", BankFilter),)
    ordering = ("-pk",)
    fields = ("bank",)
    change_list_template = "admin/curation/forgotten.html"

    @admin.display(description="Known again as")
    def kind(self, forgotten: Forgotten) -> str:
        return "a value" if forgotten.words else "a subject"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_module_permission(request)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        jobs = Erasure.objects.filter(bank__in=get_curated_banks(request), due_at__isnull=False).order_by("pk")
        running_jobs = [(job, erasure.get_progress(job).progress) for job in jobs.select_related("bank")]
        return super().changelist_view(request, {"title": "Forgotten values", "running_jobs": running_jobs})

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.show_progress)
        return [path("erasure/<int:job_id>/", view, name="banks_forgotten_progress"), *super().get_urls()]

    def show_progress(self, request: HttpRequest, job_id: int) -> HttpResponse:
        job = get_object_or_404(Erasure, pk=job_id, bank__in=get_curated_banks(request))
        response = self.render_page(request, "erasure", f"{job} in {job.bank}", found=erasure.get_progress(job))
        if job.due_at:
            response["Refresh"] = str(_REFRESH_SECONDS)
        return response

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        """Uses POST for the preview too, so that the value appears in no URL or access log."""
        if not self.has_add_permission(request):
            raise PermissionDenied
        form, findings = ForgetForm(request, get_curated_banks(request)), None
        if form.is_valid():
            bank, kind, text = (form.cleaned_data[name] for name in ("bank", "kind", "text"))
            target = erasure.Target(**{kind: text})
            try:
                if token := request.POST.get("token"):
                    job = erasure.start_erasure(bank=bank, target=target, author=get_author(request), token=token)
                    return HttpResponseRedirect(reverse("admin:banks_forgotten_progress", args=[job.pk]))
                findings = erasure.preview_erasure(bank=bank, target=target)
            except RequestRefusedError as error:
                form.add_error("text", str(error))
        return self.render_page(request, "forget", "Forget a subject or a value", form=form, found=findings)
