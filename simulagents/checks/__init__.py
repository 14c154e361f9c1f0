"""Checks a checkpoint against transformers' own computation and against human references."""
