"""Imports a trace file uploaded from the run list."""

from collections import Counter
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from django.conf import settings
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path

from banks.models import Bank
from trajectories.factories import get_format_limits
from trajectories.formats import ReadProblem, read_path
from trajectories.ingestion.run_store import StoreResult, StoreStatus, store_runs
from trajectories.run import Run
from trodden.pages.base import CURATOR, PageRequest, require_bank_role

_BATCH_SIZE = 25
_MAX_LISTED_PROBLEMS = 10
# A file name is limited to 255 bytes, and a character takes up to 4. The suffix is kept, as it indicates the format.
_MAX_FILENAME_LENGTH = 60


@require_bank_role(post=CURATOR)
def upload_file(request: PageRequest) -> HttpResponse:
    file = request.FILES.get("file")
    if file is None:
        raise BadRequest("Choose a file.")
    if (file.size or 0) > settings.MAX_RUN_BYTES:
        raise BadRequest(f"A file may have {settings.MAX_RUN_BYTES:,} bytes here. `manage.py ingest` takes any size.")
    # A separate directory, so that a reader that looks for a trace's sibling files finds none.
    with TemporaryDirectory() as directory:
        file_path = Path(directory, (file.name or "upload")[-_MAX_FILENAME_LENGTH:])
        with file_path.open("wb") as target:
            target.writelines(file.chunks())
        results, problems, problem_count = Counter[str](), [], 0
        for result in _import_file(request.bank, file_path):
            results[result.status.value] += 1
            problem_count += bool(result.error)
            if result.error and problem_count <= _MAX_LISTED_PROBLEMS:
                problems.append(result.error)
    context = {
        "results": dict(results),
        "problems": problems,
        "omitted_count": problem_count - len(problems),
    }
    return render(request, "lists/uploaded.html", context)


def _import_file(bank: Bank, file: Path) -> Iterator[StoreResult]:
    for batch in batched(read_path(file, get_format_limits()), _BATCH_SIZE, strict=False):
        yield from store_runs(bank=bank, runs=[item for item in batch if isinstance(item, Run)])
        for item in batch:
            if isinstance(item, ReadProblem):
                yield StoreResult(
                    StoreStatus.INVALID, error=f"line {item.line}: {item.message}" if item.line else item.message
                )


urlpatterns = [path("runs/upload", upload_file, name="upload")]
