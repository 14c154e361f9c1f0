"""Offline decoding for `simuleval --agent agents/offline.py`."""

from simuleval.utils import entrypoint

from simulagents.agents import OfflineAgent


@entrypoint
class Agent(OfflineAgent):
    """Set `defaults` here to change any option."""
