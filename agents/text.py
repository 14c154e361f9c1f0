"""A text translator for `simuleval --agent agents/text.py`. Copy this file to start an agent of your own."""

from simuleval.utils import entrypoint

from simulagents.agents import TextAgent


@entrypoint
class Agent(TextAgent):
    """Set `defaults` here to change any option, for example `{"cutoff_words": 4}`."""
