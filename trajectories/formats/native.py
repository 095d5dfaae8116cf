"""Reader for a serialized `Run`, which `ingest --server` sends."""

from trajectories.formats.base import Document, FormatError, ReaderOutput, RecordOrigin
from trajectories.formats.values import Json, convert_record
from trajectories.run import Run


def _read_runs(record: Json, origin: RecordOrigin) -> ReaderOutput:
    if record["trodden_run"] != 1:
        raise FormatError("trodden_run must be 1; the record was written by another version of Trodden")
    yield convert_record(record.get("run"), Run)


FORMAT = Document("Trodden's own runs", lambda record: 100 if "trodden_run" in record else 0, _read_runs)
