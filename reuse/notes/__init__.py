"""Builds and renders a note from the selected memories."""
