"""Users' own text, made safe to show."""


def printable(text: str) -> str:
    """The text, with the characters that a terminal would obey spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
