"""A cascade for `simuleval --agent agents/cascade.py`. Copy this file to start an agent of your own."""

from simuleval.utils import entrypoint

from simulagents.agents import CascadeAgent


@entrypoint
class Agent(CascadeAgent):
    """Set `defaults` here to change any option, for example `{"translator_cutoff_words": 4}`."""
