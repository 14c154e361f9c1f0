"""LocalAgreement for `simuleval --agent agents/local_agreement.py`."""

from simuleval.utils import entrypoint

from simulagents.agents import LocalAgreementAgent


@entrypoint
class Agent(LocalAgreementAgent):
    """Set `defaults` here to change any option."""
