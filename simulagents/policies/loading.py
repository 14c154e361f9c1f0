"""Finds a policy by its name, reads what it declares, and makes one for each stream."""

import functools
import inspect
import operator
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from pydantic import create_model

from simulagents import plugins
from simulagents.errors import InputError, unknown_name
from simulagents.files.settings import Section
from simulagents.options import OPTION_NAMES, TRANSLATORS, Options, is_policys_own
from simulagents.policies import Proposal

BUILT_IN = {
    "doa": "alignatt:StreamAtt",
    "streamatt": "alignatt:StreamAtt",
    "alignatt": "alignatt:AlignAtt",
    "local-agreement": "local_agreement:local_agreement",
    "wait-k": "wait_k:wait_k",
    "edatt": "edatt:EDAtt",
    "hold-n": "hold_n:hold_n",
    "offline": "offline:Offline",
}
_ENTRY_POINTS = "simulagents.policies"


@dataclass(frozen=True)
class Policy:
    """A function or a class, with what it declares as attributes."""

    name: str
    code: Any
    own_options: type[Section]  # its parameters
    defaults: dict[str, Any]  # for other options; they win over the model's and the preset's
    uses_cutoff: bool = False  # it reads `horizon`, so a comparison can search the cutoff for a latency
    stops_early: bool = False  # it keeps no state, and has no use for what follows the first withheld token
    holds_last_word: bool = False  # a word is written only if the first token of the next is allowed too
    idles: bool = False  # it allows nothing, so the model need not run until the engine has to write
    wants_attention: bool = False
    wants_log_probs: bool = False

    def defaults_for(self, options: Options) -> dict[str, Any]:
        """Refuses options that it does not know."""
        own = self.own_options.model_fields
        if unknown := [name for name in options.values if is_policys_own(name) and name not in own]:
            raise unknown_name("option", unknown[0], [*OPTION_NAMES, *own])
        arguments = self._arguments(options)
        return self.defaults | {
            name: value for name, value in arguments.items() if isinstance(value, str | int | float)
        }

    def _arguments(self, options: Options) -> dict[str, Any]:
        own = self.own_options
        return dict(own.parse({name: value for name, value in options if name in own.model_fields}))

    def start(self, options: Options) -> Callable[[Proposal], int]:
        """For one recording."""
        arguments = self._arguments(options)
        with plugins.running(self.name):
            allows: Any = (
                self.code(**arguments) if inspect.isclass(self.code) else functools.partial(self.code, **arguments)
            )

        def count(proposal: Proposal) -> int:
            with plugins.running(self.name):
                allowed = allows(proposal)
                if not hasattr(allowed, "__index__"):
                    raise TypeError(f"a policy returns a whole number of tokens, not {allowed!r}")
            return min(max(operator.index(allowed), 0), len(proposal.tokens))

        return count


_TRAITS = [name for name, kind in Policy.__annotations__.items() if kind is bool]


def address_of(name: str | None) -> str | None:
    """Where the code of a plug-in is, without running it. None for our own policies."""
    if name is None or name in BUILT_IN:
        return None
    if ":" in name:
        return name
    installed = entry_points(group=_ENTRY_POINTS)
    if "." in name and name not in installed.names:
        raise InputError(f"say which function or class is the policy, as in {name}:hold_two")
    if name not in installed.names:
        raise unknown_name("policy", name, [*BUILT_IN, *installed.names])
    return installed[name].value


@functools.cache
def load_policy(name: str) -> Policy:
    """This runs a plug-in's code."""
    code = plugins.load(address) if (address := address_of(name)) else resolve_name(f"{__package__}.{BUILT_IN[name]}")
    if not callable(code) or (inspect.isclass(code) and "__call__" not in dir(code)):
        raise InputError(f"{name} must be a function, or a class with __call__")
    parameters = list(inspect.signature(code, annotation_format=Format.FORWARDREF).parameters.values())
    fields: dict[str, Any] = {
        parameter.name: _field(parameter)
        for parameter in (parameters if inspect.isclass(code) else parameters[1:])
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    if taken := [field for field in fields if field.startswith(("_", TRANSLATORS)) or hasattr(Options, field)]:
        raise InputError(f"{name} can't have an option called {taken[0]}; rename it")
    with plugins.running(name):
        own_options = create_model("Own", __base__=Section, __module__=code.__module__, **fields)
    traits = {trait: bool(getattr(code, trait, False)) for trait in _TRAITS}
    return Policy(name, code, own_options, dict(getattr(code, "defaults", {})), **traits)


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    """Its type and default, as pydantic takes them. Without an annotation, the default's type counts."""
    default = ... if parameter.default is parameter.empty else parameter.default
    if parameter.annotation is not parameter.empty:
        return parameter.annotation, default
    return Any if default in (..., None) else type(default), default
