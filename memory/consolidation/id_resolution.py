"""Maps a run's procedure to a memory id: the derived id, redirected by aliases and by curators' merges and splits."""

import uuid
from collections import defaultdict
from collections.abc import Iterable

from banks.locks import BankLock, acquire_bank_lock
from banks.models import Move
from memory.consolidation.merge import compute_signature
from memory.models import MemoryAlias
from memory.procedure import Procedure
from trajectories.models import Trajectory


def toggle_access_scope(source_id: uuid.UUID, bank_id: int, scope: str, key_id: int | None) -> uuid.UUID:
    """XORs `source_id` with a hash of the access scope.

    This converts a procedure id to a memory id and back, so an export can be imported into another bank.
    """
    return uuid.UUID(int=source_id.int ^ uuid.uuid5(uuid.NAMESPACE_OID, repr((bank_id, scope, key_id))).int)


class MemoryIdResolver:
    """Create it inside a transaction, before locking any memory. Merges and splits block until the commit."""

    def __init__(self, run_keys: Iterable[tuple[int, str]]) -> None:
        """Each of `run_keys` is a run's bank id and `external_id`."""
        run_keys = set(run_keys)
        bank_ids = sorted({bank_id for bank_id, _ in run_keys})
        for bank_id in bank_ids:
            acquire_bank_lock(BankLock.MOVES, bank_id)
        self._aliases = dict(MemoryAlias.objects.filter(bank__in=bank_ids).values_list("id", "memory"))
        self._moves: dict[uuid.UUID, list[Move]] = defaultdict(list)
        for move in Move.objects.filter(bank__in=bank_ids, run__in=["", *(external_id for _, external_id in run_keys)]):
            self._moves[move.source].append(move)

    def derive_origin_id(self, trajectory: Trajectory, procedure: Procedure) -> uuid.UUID:
        """The id of the memory that `procedure` belongs to before any merge or split."""
        procedure_id = uuid.uuid5(uuid.NAMESPACE_OID, compute_signature(procedure))
        memory_id = toggle_access_scope(procedure_id, trajectory.bank_id, trajectory.scope, trajectory.private_to_id)
        return self.resolve_alias(memory_id)

    def resolve_alias(self, memory_id: uuid.UUID) -> uuid.UUID:
        return self._aliases.get(memory_id, memory_id)

    def follow_moves(self, origin_id: uuid.UUID, external_id: str) -> uuid.UUID:
        memory_id, last_move_id = origin_id, 0
        while move := self._find_next_move(memory_id, external_id, last_move_id):
            memory_id, last_move_id = move.target, move.pk
        return memory_id

    def _find_next_move(self, memory_id: uuid.UUID, external_id: str, last_move_id: int) -> Move | None:
        """A move whose `run` is empty is a merge, which applies to every run."""
        moves = (move for move in self._moves[memory_id] if move.pk > last_move_id and move.run in ("", external_id))
        return next(moves, None)
