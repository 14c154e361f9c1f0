"""DOA for `simuleval --agent agents/doa.py`."""

from simuleval.utils import entrypoint

from simulagents.agents import DOAAgent


@entrypoint
class Agent(DOAAgent):
    """Set `defaults` here to change any option."""
