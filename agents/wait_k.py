"""Wait-k for `simuleval --agent agents/wait_k.py`."""

from simuleval.utils import entrypoint

from simulagents.agents import WaitKAgent


@entrypoint
class Agent(WaitKAgent):
    """Set `defaults` here to change any option."""
