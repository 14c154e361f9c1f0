"""Test sets, logs and scores. Nothing here imports torch."""
