"""Bytes to lines, and lines to rows and columns. Nothing here knows of a model."""
