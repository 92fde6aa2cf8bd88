"""Errors that users can act on."""

import difflib
import inspect
from collections.abc import Callable, Iterable

MAX_CHOICES_SHOWN = 40


class InputError(ValueError):
    """Bad data or settings. The command line prints the message without a traceback."""


class ConvergenceError(InputError):
    """An iteration did not converge on this data or with these settings, so it has no answer to give."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with its near matches."""
    by_lower_case = {option.lower(): option for option in known}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case)
    near = " or ".join(repr(by_lower_case[match]) for match in matches)
    hint = f" Did you mean {near}?" if near else ""
    choices = ", ".join(list(by_lower_case.values())[:MAX_CHOICES_SHOWN]) or "none"
    return InputError(f"Unknown {kind} {name!r}.{hint} Choices: {choices}.")


def check_keywords(kind: str, function: Callable[..., object], names: Iterable[str]) -> None:
    """Refuse keyword names that `function` does not take."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in names:
        if name not in parameters:
            raise unknown(kind, name, parameters)
