"""Classifies every table for export and erasure, with the ORM lookup from its rows to their bank."""

from typing import Any

from django.db.models import Model, QuerySet

from banks.models import Bank, Forgotten, Key, Member, Move
from curation.models import Alteration, Change, Erasure, Policy
from memory.models import Contribution, Derivation, Hint, Memory, MemoryAlias, OldValues, Rereading, Sighting, Vector
from reuse.models import Improvement, Ledger, Objection, Playbook, Recall, Record, Report, Total, Trial, Use
from trajectories import models as runs

type BankLookups = dict[type[Model], str]

# In dependency order: a table follows the tables that it references.
EXPORTED_TABLES: BankLookups = {
    Key: "bank",
    Forgotten: "bank",
    Memory: "bank",
    Move: "bank",
    runs.RuleSet: "bank",
    runs.ReviewPolicy: "bank",
    runs.Trajectory: "bank",
    runs.Outcome: "trajectory__bank",
    runs.Verdict: "trajectory__bank",
    runs.Consultation: "trajectory__bank",
    runs.Assessment: "bank",
    Trial: "bank",
    Record: "memory__bank",
    Total: "bank",
    Playbook: "bank",
    Improvement: "bank",
    Policy: "bank",
    Change: "bank",
    Alteration: "change__bank",
}
# Not exported: re-derived from the runs on import.
DERIVED_TABLES: BankLookups = {
    Contribution: "memory__bank",
    MemoryAlias: "bank",
    Vector: "bank",
    Rereading: "vector__bank",
    OldValues: "trajectory__bank",
    Derivation: "trajectory__bank",
    Hint: "bank",
    Sighting: "hint__bank",
}
# Not exported: logs of this installation's traffic.
LOCAL_TABLES: BankLookups = {
    runs.Trace: "key__bank",
    runs.StoredSpan: "trace__key__bank",
    Recall: "bank",
    Objection: "recall__bank",
    Report: "bank",
    Use: "report__bank",
    Ledger: "bank",
    Erasure: "bank",
}
# Not exported or erased: configuration and job progress, which contain no run data.
SETTINGS_TABLES: tuple[type[Model], ...] = (Bank, Member, runs.Webhook, runs.RescanCursor)

CONTENT_TABLES = EXPORTED_TABLES | DERIVED_TABLES | LOCAL_TABLES


def get_bank_rows(model: type[Model], bank: Bank) -> QuerySet[Any]:
    return model._base_manager.filter(**{CONTENT_TABLES[model]: bank}).order_by("pk")
