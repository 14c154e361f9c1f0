"""SimulEval agents. Importing this also registers the long-form metrics and the recording loader."""

from simulagents.agents.base import (
    AlignAttAgent,
    DOAAgent,
    LocalAgreementAgent,
    OfflineAgent,
    StreamAttAgent,
    StreamingAgent,
    WaitKAgent,
    WhisperTTAAgent,
)
from simulagents.agents.states import StreamStates

__all__ = [
    "AlignAttAgent",
    "DOAAgent",
    "LocalAgreementAgent",
    "OfflineAgent",
    "StreamAttAgent",
    "StreamStates",
    "StreamingAgent",
    "WaitKAgent",
    "WhisperTTAAgent",
]
