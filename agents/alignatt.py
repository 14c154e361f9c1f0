"""AlignAtt for `simuleval --agent agents/alignatt.py`."""

from simuleval.utils import entrypoint

from simulagents.agents import AlignAttAgent


@entrypoint
class Agent(AlignAttAgent):
    """Set `defaults` here to change any option."""
