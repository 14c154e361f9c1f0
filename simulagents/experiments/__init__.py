"""Runs over test sets, and sweeps of such runs."""
