"""SimulEval agents. Importing this also registers the long-form metrics and the recording loader."""

from simulagents.agents.base import StreamAttAgent, StreamingAgent
from simulagents.agents.states import StreamStates

__all__ = ["StreamAttAgent", "StreamStates", "StreamingAgent"]
