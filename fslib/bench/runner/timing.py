"""Rough times in seconds, from a few steps on untrained networks. Nothing is stored."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from fslib.bench import features, hardware, head_training, semi
from fslib.bench.evaluation import EPISODES_A_STEP, class_scores
from fslib.bench.experiment import Experiment
from fslib.bench.features import Features
from fslib.bench.semi import recipe as semi_recipe
from fslib.bench.semi.pool import Pool
from fslib.bench.training import Plan, seeded
from fslib.bench.whitening import WHITENING_IMAGES
from fslib.models.head import Head, unit

STEPS, IMAGES = 3, 32


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    torch.zeros(1, device=device).item()  # waits for a GPU to finish
    return time.perf_counter() - started


def _training(plan: Plan, device: torch.device) -> float:
    """Without validation. The step that opens a round may cost more than the others."""

    def step(number: int) -> None:
        plan.model.train()(number, np.random.default_rng(number)).backward()
        for optimiser in plan.optimisers:
            optimiser.step()
            optimiser.zero_grad()

    hardware.keep_pages()
    step(0)  # a warm-up
    every = plan.every or plan.steps
    opening, *others = (_seconds(lambda n=n: step(every + n), device) for n in range(1 + STEPS))  # type: ignore[misc]
    return (usual := float(np.median(others))) * plan.steps + max(0, opening - usual) * (plan.steps // every)


def _an_image(e: Experiment) -> float:
    encoder, images = e.new_encoder(), np.array(e.data.images[:IMAGES])
    return min(_seconds(lambda: features.extract(e.s, encoder, images), e.device) for _ in range(2)) / len(images)


def backbone(e: Experiment) -> float:
    if e.kept_network or e.backbone.frozen:
        return 0.0
    with seeded(0):
        plan = e.recipe.plan(e, e.new_encoder())
        validations = plan.steps // plan.every if plan.validate else 0
        return _training(plan, e.device) + (validations and validations * len(e.data.rows("val")) * _an_image(e))


def all_features(e: Experiment) -> float:
    if e.data.is_features:
        return 0.0
    whitened = min(WHITENING_IMAGES, len(e.data.rows("train"))) if e.recipe.WHITENS else 0
    with seeded(0):
        return _an_image(e) * (len(e.data.labels) + whitened)


def _head_on_noise(e: Experiment) -> tuple[Head, Features]:
    encoder, kind, count = e.new_encoder().eval(), e.method.kind, len(e.data.labels)
    vectors = unit(torch.randn(count, encoder.out_features)).to(e.device)
    inputs = e.data.images if kind.INPUT == "images" else None
    if kind.INPUT == "maps":
        shape = features.input_shape(e.s, encoder, kind) or ()
        inputs = np.broadcast_to(torch.rand(shape).half().numpy(), (count, *shape))
    return e.new_head(encoder, vectors), Features(vectors, e.names, inputs, e.s.image_size)


def _an_episode(e: Experiment, head: Head, view: Features, protocol: str) -> float:
    s, count = e.s, 2 * EPISODES_A_STEP[head.INPUT]
    episodes = e.data.samplers["val"].draw(0, range(count), s.n_way, s.n_shot, s.n_query, protocol)
    times = [_seconds(lambda: class_scores(head, view, episodes, protocol == "inductive"), e.device) for _ in range(2)]
    return min(times) / count


def head(e: Experiment) -> float:
    with seeded(0):
        trained, view = _head_on_noise(e)
        validation = e.s.val_episodes * _an_episode(e, trained, view, "balanced")
        if not e.trains_head or e.recipe.BACKBONE_NEEDS:
            return validation  # which calibrates it
        plan = head_training.plan(e, trained, view)
        return _training(plan, e.device) + validation * (1 + plan.steps // plan.every)


def evaluation(e: Experiment, protocols: Sequence[str]) -> float:
    with seeded(0):
        trained, view = _head_on_noise(e)
        return e.s.episodes * sum(_an_episode(e, trained, view, protocol) for protocol in protocols)


def semi_supervised(s: semi.Settings, data: Pool) -> float:
    device = hardware.choose(s.device)
    with seeded(0):
        network = hardware.place(semi_recipe.new_network(s, len(data.classes)), device)
        return _training(semi_recipe.plan(s, data, network), device)
