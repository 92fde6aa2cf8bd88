"""`key=value` on the command line."""

import ast
from typing import Any

WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse(text: str) -> tuple[str, Any]:
    """The value is a number, a list, true, false or none where it reads as one, and otherwise text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        from ns_envs.errors import InputError

        raise InputError(f"{text!r} should have the form key=value.")
    if value.lower() in WORDS:
        return key, WORDS[value.lower()]
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, value
