"""SimulEval agents. Importing this also patches SimulEval and registers our metrics and loader; see `patches`."""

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
