"""SimulEval agents. Importing this also patches SimulEval and registers our metrics and loader; see `patches`."""

from simulagents.agents.base import (
    AlignAttAgent,
    CascadeAgent,
    DOAAgent,
    LocalAgreementAgent,
    OfflineAgent,
    StreamAttAgent,
    StreamingAgent,
    WaitKAgent,
    WhisperTTAAgent,
)
from simulagents.agents.states import StreamStates
from simulagents.agents.text import TextAgent

__all__ = [
    "AlignAttAgent",
    "CascadeAgent",
    "DOAAgent",
    "LocalAgreementAgent",
    "OfflineAgent",
    "StreamAttAgent",
    "StreamStates",
    "StreamingAgent",
    "TextAgent",
    "WaitKAgent",
    "WhisperTTAAgent",
]
