"""The head that an experiment names: a built-in one, a class of the user's, or `file.py:Class`."""

import inspect
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fslib.core import own_code, store
from fslib.core.training import seeded
from fslib.errors import InputError
from fslib.models.head import Blueprint, Head, Task, unit
from fslib.models.heads import HEADS

BLUEPRINT_SETTINGS = ("variant", "layers", "supplementary")


@dataclass(frozen=True)
class Method:
    name: str  # in results
    kind: type[Head]
    revision: int | str  # a built-in head's number, or the digest of a user's code
    spec: str | None  # by which a saved model finds it again

    @property
    def is_own(self) -> bool:
        return isinstance(self.revision, str)

    @property
    def settings(self) -> tuple[str, ...]:
        """The optional settings that it reads. A user's head is taken to read all that it is given."""
        if self.is_own:
            return (*BLUEPRINT_SETTINGS, "words")
        return (*self.kind.SETTINGS, "words") if self.kind.NAMES else self.kind.SETTINGS

    def build(self, blueprint: Blueprint) -> Head:
        if not self.is_own:
            return self.kind(blueprint)
        with own_code.blamed(f"{self.name}(blueprint) failed"):
            head = self.kind(blueprint)
        if not hasattr(head, "temperature"):
            raise InputError(f"{self.name}.__init__ must start with super().__init__(blueprint).")
        return head


def find(spec: str, kind: type[Head] | None = None) -> Method:
    """`kind` takes the place of the setting `method`."""
    if kind is None and spec in HEADS:
        return Method(spec, HEADS[spec], HEADS[spec].REVISION, spec)
    found = own_code.load(spec) if kind is None else kind
    if not (inspect.isclass(found) and issubclass(found, Head)):
        what = spec if kind is None else type(found).__name__
        raise InputError(f"A head must be a class derived from fslib.Head, and {what} is not. Give the class itself.")
    name = f"{found.__name__} (own)" if found.__name__ in HEADS else found.__name__
    place = own_code.absolute(spec) if kind is None else own_code.spec_of(found)
    revision = store.digest([place and own_code.file_digest(place), own_code.fingerprint(found)])
    return Method(name, found, revision, place)


def _trial(blueprint: Blueprint, n_way: int, n_shot: int) -> tuple[Task, Tensor]:
    """Two random episodes with their answers. The count of queries equals no other axis."""
    width, word_width = blueprint.centres.shape[1], blueprint.words.shape[1]
    labels = torch.arange(n_way).repeat_interleave(n_shot).repeat(2, 1)
    truth = (torch.arange(n_way * n_shot + 2) % n_way).repeat(2, 1)
    support, query = unit(torch.randn(*labels.shape, width)), unit(torch.randn(*truth.shape, width))
    names = unit(torch.randn(2, n_way, word_width))
    device = blueprint.words.device
    return Task(support.to(device), labels.to(device), query.to(device), names.to(device)), truth.to(device)


def check(method: Method, head: Head, blueprint: Blueprint, n_way: int, n_shot: int) -> None:
    """Try a user's head on random episodes, so that a mistake in it shows before any training."""
    with seeded(0), own_code.blamed(f"{method.name} failed on a trial episode"):
        task, truth = _trial(blueprint, n_way, n_shot)
        if type(head).forward is Head.forward:
            raise InputError(f"{method.name} needs a method forward(self, task).")
        scores, expected = head(task), (*truth.shape, n_way)
        if not isinstance(scores, Tensor) or scores.shape != expected:
            found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            raise InputError(
                f"{method.name}.forward gave {found}, but scores have the shape (episodes, queries, classes), "
                f"here {expected}."
            )
        if is_trained(head):
            loss = head.loss(replace(task, noise=torch.zeros_like(task.names)), truth)
            if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
                raise InputError(f"{method.name}.loss must give one number that depends on the head's parameters.")


def is_trained(head: Head) -> bool:
    return any(parameter.requires_grad for parameter in head.parameters())


@torch.no_grad()
def declare_uses(head: Head, blueprint: Blueprint, n_way: int, n_shot: int) -> None:
    """Set JOINT and NAMES by what a head does, or a forgotten flag would let it cheat the inductive protocol."""

    def scores(task: Task) -> Tensor:
        with seeded(0):
            return head.eval()(task)[:, 0]

    with seeded(0):
        task, _ = _trial(blueprint, n_way, n_shot)
    other_queries = torch.cat([task.query[:, :1], -task.query[:, 1:]], 1)
    head.JOINT = head.JOINT or not torch.allclose(scores(task), scores(replace(task, query=other_queries)), atol=1e-5)
    head.NAMES = head.NAMES or not torch.allclose(scores(task), scores(replace(task, names=-task.names)), atol=1e-5)
