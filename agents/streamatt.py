"""StreamAtt for `simuleval --agent agents/streamatt.py`. Copy this file to start an agent of your own."""

from simuleval.utils import entrypoint

from simulagents.agents import StreamAttAgent


@entrypoint
class Agent(StreamAttAgent):
    """Set `defaults` here to change any option, for example `{"policy": "streamatt", "cutoff_ms": 800}`."""
