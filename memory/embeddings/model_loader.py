"""The configured embedding model: exported once per machine, loaded once per process."""

import subprocess
import sys
import tempfile
from copy import copy
from functools import cache
from pathlib import Path
from urllib.parse import quote

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from filelock import FileLock

from memory.embeddings.encoder import Encoder


def prepare_models() -> None:
    for name in filter(None, [settings.EMBEDDING_MODEL, settings.SECOND_MODEL]):
        ensure_exported(name)


def ensure_exported(name: str) -> Path:
    """Returns the directory of model `name`, downloading and exporting the model if the directory is missing."""
    model_directory = Path(settings.MODEL_DIR, quote(name, safe=""))
    if model_directory.exists():
        return model_directory
    model_directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(model_directory.parent / "export.lock"),
        tempfile.TemporaryDirectory(dir=model_directory.parent) as temporary_directory,
    ):
        if not model_directory.exists():
            staging_directory = Path(temporary_directory, "model")
            staging_directory.mkdir()
            _run_export(name, staging_directory)
            staging_directory.rename(model_directory)
    return model_directory


def _run_export(name: str, output_directory: Path) -> None:
    command = [sys.executable, "-m", "memory.embeddings.onnx_export", name, str(output_directory)]
    process = subprocess.run(command, capture_output=True, text=True, check=False, cwd=Path(__file__).parents[2])
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2]
        raise ImproperlyConfigured(f"The embedding model {name} could not be downloaded and exported: {cause}")


def get_encoder(name: str = "") -> Encoder:
    """The encoder of model `name` (default: `EMBEDDING_MODEL`), with the reranker attached."""
    return _get_encoder_with_reranker(name or settings.EMBEDDING_MODEL, settings.SECOND_MODEL)


@cache
def get_base_encoder(name: str) -> Encoder:
    """The encoder of model `name` without a reranker, which indexing does not need."""
    return Encoder(name, ensure_exported(name))


@cache
def _get_encoder_with_reranker(name: str, reranker_name: str) -> Encoder:
    encoder = copy(get_base_encoder(name))
    # Two threads, because reranking is the slowest stage of a recall and blocks the response.
    encoder.reranker = Encoder(reranker_name, ensure_exported(reranker_name), thread_count=2) if reranker_name else None
    return encoder
