"""SimulEval agents. Importing this also registers the long-form metrics and the recording loader."""

from simulagents.agents.base import DOAAgent, OfflineAgent, StreamAttAgent, StreamingAgent, WhisperTTAAgent
from simulagents.agents.states import StreamStates

__all__ = ["DOAAgent", "OfflineAgent", "StreamAttAgent", "StreamStates", "StreamingAgent", "WhisperTTAAgent"]
