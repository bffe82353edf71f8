"""The head that an experiment names: a built-in one, a class of the user's, or `file.py:Class`."""

import inspect
from dataclasses import dataclass

from fslib.bench import code_digest, own_code
from fslib.bench.settings import Settings
from fslib.errors import InputError, unknown
from fslib.models.head import INPUTS, Blueprint, Head
from fslib.models.heads import HEADS


@dataclass(frozen=True)
class Method:
    name: str  # in results
    kind: type[Head]
    revision: int | str  # a built-in head's number, or the digest of a user's code
    spec: str | None  # by which a saved model finds it again

    @property
    def is_own(self) -> bool:
        return isinstance(self.revision, str)

    def settings(self, s: Settings) -> set[str]:
        """The optional settings that it uses. A user's head is taken to use all that it is given."""
        if self.is_own:
            return {"variant", "layers", "supplementary", "words"}
        declared = {*self.kind.SETTINGS, "words"} if self.kind.NAMES else set(self.kind.SETTINGS)
        return declared - self.ignores(s)

    def ignores(self, s: Settings) -> set[str]:
        """What a built-in head has no use for under these settings. A user's subclass of it may have one."""
        return set() if self.is_own else self.kind._ignores(s.variant, s.layers)

    def build(self, blueprint: Blueprint) -> Head:
        if not self.is_own:
            return self.kind(blueprint)
        with own_code.user_errors(f"{self.name}(blueprint) failed"):
            head = self.kind(blueprint)
        if not hasattr(head, "temperature"):
            raise InputError(f"{self.name}.__init__ must start with super().__init__(blueprint).")
        return head


def find(spec: str, kind: type[Head] | None = None) -> Method:
    """`kind` takes the place of the setting `method`."""
    spec = next((name for name in HEADS if HEADS[name] is kind), spec) if kind else spec
    if spec in HEADS and kind in (None, HEADS[spec]):
        return Method(spec, HEADS[spec], HEADS[spec].REVISION, spec)
    found = own_code.load(spec) if kind is None else kind
    if not (inspect.isclass(found) and issubclass(found, Head)):
        what = spec if kind is None else type(found).__name__
        raise InputError(f"A head must be a class derived from fslib.Head, and {what} is not. Give the class itself.")
    if found.INPUT not in INPUTS:
        raise unknown(f"INPUT of {found.__name__}", str(found.INPUT), INPUTS)
    name = f"{found.__name__} (own)" if found.__name__ in HEADS else found.__name__
    place = own_code.absolute(spec) if kind is None else own_code.spec_of(found)
    return Method(name, found, code_digest.digest(found), place)
