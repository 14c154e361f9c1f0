"""Whisper with test-time adaptation, for `simuleval --agent tta/whisper_tta.py`."""

from simuleval.utils import entrypoint

from simulagents.agents import WhisperTTAAgent


@entrypoint
class Agent(WhisperTTAAgent):
    """Set `defaults` here to change any option, for example `{"tta": "em-tok", "policy": "offline"}`."""
