"""When two spellings are the same name or label."""

import re
import unicodedata


def fold(text: str) -> str:
    """What two spellings of a name share if they differ only in letter case, spaces or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def meaning(label: str) -> str | float:
    """What two spellings of a label share: '1', '1.0', '1,0' and 'true' all mean 1."""
    key = fold(label).replace("\N{MINUS SIGN}", "-")
    key = {"true": "1", "false": "0"}.get(key, key)
    if re.fullmatch(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?", key):
        return float(key.replace(",", "."))
    return key


def positions(labels: list[str], known: list[str], absent: int) -> list[int]:
    """Each label's position in `known`, by spelling or else by meaning; `absent` where it has none."""
    found = [absent] * len(labels)
    for key in (meaning, fold, str):  # a closer match replaces a looser one
        places = {key(label): place for place, label in enumerate(known)}
        found = [places.get(key(label), looser) for label, looser in zip(labels, found, strict=True)]
    return found
