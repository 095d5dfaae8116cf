"""Parsers and classifiers that verification, distilling and reuse share. Independent of Django."""
