"""Typed text: reading and splitting it, scoring it in windows, and showing it in bold."""
