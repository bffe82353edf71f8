"""The head that an experiment names: a built-in one, a class of the user's, or `file.py:Class`."""

import inspect
from typing import NamedTuple

from fslib.bench import code_digest, migrate, own_code
from fslib.bench.settings import Settings
from fslib.errors import InputError, unknown
from fslib.models import HEADS, Hybrid, HybridPlus
from fslib.models.head import EPISODES_A_STEP, Blueprint, Head

# What the variants of the paper's model leave out.
LEFT_OUT = {
    "image": {"words", "supplementary", "alignment_weight"},
    "label": {"supplementary", "alignment_weight"},
    "label+supplementary": {"alignment_weight"},
}


class Method(NamedTuple):
    name: str  # in results
    kind: type[Head]
    revision: int | str  # a built-in head's number, or the digest of a user's code
    spec: str | None  # by which a saved model finds it again
    is_own: bool


def find(spec: str, kind: type[Head] | None = None) -> Method:
    """`kind` takes the place of the setting `method`."""
    spec = next((name for name in HEADS if HEADS[name] is kind), spec)
    if spec in HEADS and kind in (None, HEADS[spec]):
        return Method(spec, HEADS[spec], HEADS[spec].REVISION, spec, is_own=False)
    module, name = (None, "") if kind else own_code.load(spec)
    found = kind or getattr(module, name)
    if not (inspect.isclass(found) and issubclass(found, Head)):
        what = type(found).__name__ if kind else spec
        raise InputError(f"A head must be a class derived from fslib.Head, and {what} is not. Give the class itself.")
    if found.INPUT not in EPISODES_A_STEP:
        raise unknown(f"INPUT of {found.__name__}", str(found.INPUT), EPISODES_A_STEP)
    migrate.refuse_old_names(found)
    revision = code_digest.of_name(module, name) if module else code_digest.of_own(found)
    module, name = module or own_code.home_of(found), name or found.__name__
    title = f"{found.__name__} (own)" if found.__name__ in HEADS else found.__name__
    return Method(title, found, revision, f"{module.__file__}:{name}" if module else None, is_own=True)


def used(method: Method, s: Settings) -> set[str]:
    """The optional settings and its own options that a head reads. A user's is taken to read all that it is given."""
    kind, found = method.kind, set(method.kind.OPTIONS)
    if method.is_own:
        return found | {"variant", "layers", "supplementary", "words"}
    found |= {"words"} if kind.NAMES else set()
    if issubclass(kind, Hybrid):
        unused = LEFT_OUT.get(s.variant, set()) | (set() if s.layers else {"edge_weight"})
        return (found | {"variant", "layers", "supplementary"}) - unused
    if issubclass(kind, HybridPlus):  # it has names or none
        unused = {"words"} if s.variant == "image" else {"variant"} if s.variant.startswith("label") else set()
        return (found | {"variant", "layers"}) - unused
    return found


def build(method: Method, blueprint: Blueprint) -> Head:
    if not method.is_own:
        return method.kind(blueprint)
    with own_code.user_errors(f"{method.name}(blueprint) failed"):
        head = method.kind(blueprint)
    if not hasattr(head, "temperature"):
        raise InputError(f"{method.name}.__init__ must start with super().__init__(blueprint).")
    return head
