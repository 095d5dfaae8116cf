"""An in-memory bank with the same indexing and recall behavior as a stored bank."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from memory.consolidation.merge import CompiledMemory, RunProcedure, compute_signature, merge_procedures
from memory.distil import distil_run
from memory.embeddings import representation, vector_search
from memory.embeddings.encoder import Encoder, Vectors
from memory.services import SAMPLE_SIZE
from reuse.models import new_recall_id
from reuse.notes import note_pipeline
from reuse.schemas import ParsedQuery
from trajectories.run import Run


class IndexedProcedure(NamedTuple):
    """One procedure of a run."""

    memory: str
    run: Run
    run_procedure: RunProcedure
    indexed_request: representation.IndexedRequest


def index_run(encoder: Encoder, run: Run) -> list[IndexedProcedure]:
    distilled = distil_run(run)
    indexed_by_memory: dict[str, IndexedProcedure] = {}
    for procedure in distilled.procedures:
        memory = f"{compute_signature(procedure)} {run.scope}"
        run_procedure = RunProcedure(run.id, procedure, sorted(distilled.used_values), distilled.correlation_keys)
        indexed_request = representation.unpack_indexed_request(
            representation.pack_indexed_request(representation.build_indexed_request(encoder, procedure, run.id))
        )
        indexed_by_memory.setdefault(memory, IndexedProcedure(memory, run, run_procedure, indexed_request))
    return list(indexed_by_memory.values())


class InMemoryBank:
    def __init__(self, encoder: Encoder, procedures: Sequence[IndexedProcedure]) -> None:
        self.encoder = encoder
        self.memories: dict[str, list[IndexedProcedure]] = defaultdict(list)
        for indexed in procedures:
            self.memories[indexed.memory].append(indexed)
        self._embedded = [indexed for memory in self.memories for indexed in self.get_sample(memory)]
        self._sentence_vectors = np.array(
            [indexed.indexed_request.embedding.sentence_vector for indexed in self._embedded]
        )
        self._compiled: dict[str, CompiledMemory] = {}

    def recall_note(self, parsed_query: ParsedQuery, scope: str = "") -> note_pipeline.WriterResult:
        search = partial(self.find_nearest, scope)
        return note_pipeline.write_note(
            note_pipeline.build_context(new_recall_id(), parsed_query, self.encoder, search, self.load_compiled)
        )

    def get_sample(self, memory: str) -> list[IndexedProcedure]:
        """Return the procedures that `memory` is compiled from."""
        return self.memories[memory][:SAMPLE_SIZE]

    def load_compiled(self, hit: representation.SearchHit) -> CompiledMemory:
        if hit.memory not in self._compiled:
            self._compiled[hit.memory] = merge_procedures(
                [indexed.run_procedure for indexed in self.get_sample(hit.memory)]
            )
        return self._compiled[hit.memory]

    def find_nearest(self, scope: str, query: Vectors) -> list[representation.SearchHit]:
        if not self._embedded:
            return []
        rows: list[vector_search.NeighborRow] = [
            (str(index), indexed.memory, "", len(self.memories[indexed.memory]), 0.0)
            for index in np.argsort(-(self._sentence_vectors @ query), kind="stable")
            if (indexed := self._embedded[index]).run.scope in ("", scope)
        ]
        return [
            representation.SearchHit(*row[1:4], self._embedded[int(row[0])].indexed_request)
            for row in vector_search.limit_rows_per_memory(rows[: vector_search.MAX_NEIGHBORS])
        ]
