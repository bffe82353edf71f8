"""Trying a user's head on random episodes: for mistakes before any training, and for what it uses afterwards."""

from dataclasses import replace

import torch
from torch import Tensor

from fslib.bench import features, own_code
from fslib.bench.settings import Settings
from fslib.devices import seeded
from fslib.errors import InputError
from fslib.models.encoder import Encoder
from fslib.models.head import Head, Task, changed, infer
from fslib.models.layers import unit


def _episodes(head: Head, s: Settings, encoder: Encoder, word_width: int) -> tuple[Task, Tensor]:
    """Two random episodes with their answers. The count of queries equals no other axis."""
    labels, device = torch.arange(s.n_way).repeat_interleave(s.n_shot).repeat(2, 1), head.temperature.device
    truth = (torch.arange(s.n_way * s.n_shot + 2) % s.n_way).repeat(2, 1)
    support, query = (unit(torch.randn(*x.shape, encoder.out_features)).to(device) for x in (labels, truth))
    task = Task(support, labels.to(device), query, unit(torch.randn(2, s.n_way, word_width)).to(device))
    if shape := features.input_shape(s, encoder, type(head)):
        support, query = (torch.rand(*x.shape, *shape).to(device) for x in (labels, truth))
        task = replace(task, support=support, query=query, pooled=task)
    if head.training_options.get("n_unlabelled"):
        task = _with_unlabelled(task)
    return task, truth.to(device)


def _with_unlabelled(task: Task) -> Task:
    return changed(task, lambda each: {"unlabelled": each.query[:, 1:].roll(1, -1)})


def check(name: str, head: Head, s: Settings, encoder: Encoder, word_width: int) -> None:
    if type(head).forward is Head.forward:
        raise InputError(f"{name} needs a method forward(self, task).")
    with seeded(0), own_code.user_errors(f"{name} failed on a trial episode"):
        task, truth = _episodes(head, s, encoder, word_width)
        scores, expected = head.eval()(task), (*truth.shape, s.n_way)
        if not isinstance(scores, Tensor) or scores.shape != expected:
            found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            raise InputError(
                f"{name}.forward gave {found}, but scores have the shape (episodes, queries, classes), here {expected}."
            )
        if head.is_trainable:
            loss = head.train().loss(changed(task, lambda each: {"noise": torch.zeros_like(each.names)}), truth)
            if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
                raise InputError(
                    f"{name}.loss must give one number that depends on the head's parameters. "
                    "If they are not to be trained on episodes, call requires_grad_(False) on them."
                )


def declare_uses(head: Head, s: Settings, encoder: Encoder, word_width: int) -> None:
    """Set a head's flags by what it does, or a forgotten one would let it cheat the inductive protocol."""
    with seeded(0):
        task, _ = _episodes(head, s, encoder, word_width)

    def first_answer(task: Task) -> Tensor:
        with seeded(0):
            return infer(head.eval(), task)[0, 0]

    def depends_on(field: str, part: tuple[slice, ...]) -> bool:
        def change(each: Task) -> dict[str, Tensor]:
            other = getattr(each, field).clone()
            other[part] = other[part].flip(-1) * -0.5
            return {field: other}

        return not torch.allclose(usual, first_answer(changed(task, change)), atol=1e-5)

    usual, everything, all_but_first = first_answer(task), slice(None), slice(1, None)
    head.TRANSDUCTIVE = head.TRANSDUCTIVE or depends_on("query", (everything, all_but_first))
    head.NAMES = head.NAMES or depends_on("names", (everything,))
    head._mixes_episodes = depends_on("query", (all_but_first,)) or depends_on("support", (all_but_first,))
    usual = first_answer(task := _with_unlabelled(task))
    head.UNLABELLED = depends_on("unlabelled", (everything,))
