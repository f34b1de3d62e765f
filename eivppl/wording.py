"""Small pieces of the sentences in messages, notes and reports."""

from collections.abc import Sequence


def shortened(text: str, most: int = 60) -> str:
    """Return text cut to fit."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def listed(items: Sequence[object], most: int = 30) -> str:
    """Return the first `most` items, with commas, and a count of the rest."""
    shown = ", ".join(shortened(str(item)) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def join_words(words: Sequence[str]) -> str:
    """Join as in a sentence: "a", "a and b", "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def some(items: list[str], most: int = 6) -> str:
    """Join items as in a sentence, with semicolons if need be, and count those beyond `most`."""
    shown = items[:most] + ([f"{len(items) - most} more"] if len(items) > most else [])
    if len(shown) > 2 and any("," in item for item in shown):
        return f"{'; '.join(shown[:-1])}; and {shown[-1]}"
    return join_words(shown)


def counted(count: int, noun: str) -> str:
    """Return "1 fit" or "2,000 fits"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    """End a message with a full stop, unless it has one."""
    return text if text.endswith((".", "?")) else f"{text}."
