"""The one error that is the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file or setting that can't be used. The message names the cause."""

    def _render_traceback_(self) -> list[str]:
        """In a notebook, the message stands alone."""
        return [f"InputError: {self}"]


class Diverged(InputError):
    """A network computes what is no number."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest valid one."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choices: {', '.join(choices)}.")


def listed(items: Iterable[object], most: int = 10) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
