"""Exports a bank as one JSON Lines file, and restores it. docs/export.md describes the format."""

from curation.export.reading import is_export, restore_export
from curation.export.writing import export_bank

__all__ = ["export_bank", "is_export", "restore_export"]
