"""Experiments: profiles, recorded runs, statistics and figures. Imports `model` only to train."""
