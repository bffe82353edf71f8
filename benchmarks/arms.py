"""The arms of speed.py. `python arms.py ARM FOLDER DEVICE` runs one and prints its rate."""

import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import fslib
from fslib.bench import features, hardware
from fslib.devices import place, uses_bf16
from fslib.evaluation import accuracies
from fslib.models import BACKBONES, HEADS
from fslib.models.head import Blueprint, Task
from fslib.models.layers import unit
from fslib.training import train_end_to_end

WAY, QUERY, IMAGES = 5, 15, 80  # and one shot
WARM_UP, STEPS, EPISODES = 3, 12, 2000
# The convolutions of one training image: forward, input gradient (not in the first layer) and weight gradient.
GFLOP_AN_IMAGE = 2 * 9 * 64 * (2 * 3 * 84**2 + 3 * 64 * (42**2 + 2 * 21**2)) / 1e9
PLAIN = [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.25] * 3)]
AUGMENTED = [
    transforms.RandomResizedCrop(84, (0.5, 1)),
    transforms.RandomHorizontalFlip(),
    transforms.ColorJitter(0.3, 0.3, 0.3),
    *PLAIN,
]


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def steps_a_second(batches: Iterable[Any], step: Callable[[Any], object]) -> float:
    """The rate after the warm-up, with the time spent waiting for batches."""
    ends = []
    for batch in batches:
        step(batch)
        ends.append(now())
    return (len(ends) - WARM_UP) / (ends[-1] - ends[WARM_UP - 1])


def head_for(method: str, width: int, device: torch.device) -> tuple[fslib.Head, Tensor]:
    names = unit(torch.randn(64, 100, device=device))
    return HEADS[method](Blueprint(names, torch.zeros(64, width))).to(device), names


# ---- fslib


def train_ours(folder: Path, device: torch.device, precision: str = "auto") -> float:
    steps = 3 * STEPS * (1 if device.type == "cpu" else 20)
    data, encoder = fslib.load(folder / "set"), place(BACKBONES["conv4"](), device)
    head, names = head_for("hybrid", encoder.out_features, device)
    sampler = data.samplers["train"].shaped(WAY, 1, QUERY)
    with hardware.fast(precision, encoder):
        train_end_to_end(encoder, head, data.images, names, sampler, WARM_UP, precision=precision)
        start = now()
        train_end_to_end(encoder, head, data.images, names, sampler, steps, precision=precision)
    return steps * IMAGES / (now() - start)


def _prototypes(data: Any, vectors: Tensor) -> None:
    head, names = head_for("prototype", vectors.shape[1], vectors.device)
    accuracies(head, vectors, names, data.samplers["test"].shaped(WAY, 1, QUERY, EPISODES))


def evaluate_ours(folder: Path, device: torch.device) -> float:
    encoder, start = BACKBONES["conv4"](64, 1, whitened=False).to(device), now()
    data = fslib.load(folder / "set")
    view = features.encode(fslib.settings("paper"), encoder, fslib.Head, data.images, data.rows("test"), torch.empty(0))
    _prototypes(data, view.vectors)
    return EPISODES / (now() - start)


def cached_ours(folder: Path, device: torch.device) -> float:
    data = fslib.load(folder / "set")
    vectors = unit(torch.randn(len(data.labels), 128, device=device))
    return EPISODES * steps_a_second(range(WARM_UP + 3), lambda _: _prototypes(data, vectors))


def matmul(folder: Path, device: torch.device, precision: str = "auto") -> float:
    side = 2048 if device.type == "cpu" else 8192
    dtype = torch.bfloat16 if uses_bf16(device, precision) else torch.float32
    x = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / 1e9 * steps_a_second(range(WARM_UP + STEPS), lambda _: x @ x)


# ---- the usual approach: image files, a DataLoader, per-image transforms, float32, one episode a step


class UsualConv4(nn.Module):
    """The same network and pooling, written the common way."""

    def __init__(self) -> None:
        super().__init__()
        blocks = [
            nn.Sequential(
                nn.Conv2d(64 if block else 3, 64, 3, padding=1, bias=False),
                nn.BatchNorm2d(64),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(2) if block < 2 else nn.Identity(),
            )
            for block in range(4)
        ]
        self.blocks, self.norm = nn.Sequential(*blocks), nn.BatchNorm1d(640, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.blocks(images)
        return unit(self.norm(torch.cat([F.adaptive_max_pool2d(maps, 3).flatten(1), maps.mean((2, 3))], 1)))


def image_folder(folder: Path, split: str) -> datasets.ImageFolder:
    return datasets.ImageFolder(folder / "images" / split, transforms.Compose(AUGMENTED if split == "train" else PLAIN))


def usual_tasks(folder: Path, split: str, network: nn.Module, names: Tensor) -> Iterator[Task]:
    data = image_folder(folder, split)
    members = [np.flatnonzero(np.array(data.targets) == label).tolist() for label in range(len(data.classes))]
    episodes = [
        [row for rows in random.sample(members, WAY) for row in random.sample(rows, 1 + QUERY)]
        for _ in range(WARM_UP + STEPS)
    ]
    for images, _ in DataLoader(data, batch_sampler=episodes, num_workers=2):
        nodes = network(images.to(names.device)).view(1, WAY, 1 + QUERY, -1)
        labels = torch.arange(WAY, device=names.device)[None]
        yield Task(nodes[:, :, 0], labels, nodes[:, :, 1:].flatten(1, 2), names[None, :WAY])


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> float:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()


def train_usual(folder: Path, device: torch.device) -> float:
    network, (head, names) = UsualConv4().to(device), head_for("hybrid", 640, device)
    optimiser = torch.optim.Adam([*network.parameters(), *head.parameters()])
    truth = torch.arange(WAY, device=device).repeat_interleave(QUERY)[None]
    tasks = usual_tasks(folder, "train", network, names)
    return IMAGES * steps_a_second(tasks, lambda task: descend(optimiser, head.loss(task, truth)))


@torch.no_grad()
def evaluate_usual(folder: Path, device: torch.device) -> float:
    head, names = head_for("prototype", 640, device)
    tasks = usual_tasks(folder, "test", UsualConv4().to(device).eval(), names)
    return steps_a_second(tasks, lambda task: head(task).argmax(-1).tolist())


# ---- easyfsl's sampler and ProtoNet


def easyfsl_rate(data: Any, network: nn.Module, device: torch.device, count: int, workers: int, train: bool) -> float:
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.samplers import TaskSampler

    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None  # easyfsl passes what torch has dropped
    data.get_labels = lambda: data.targets
    sampler = TaskSampler(data, WAY, 1, QUERY, WARM_UP + count)
    loader = DataLoader(data, batch_sampler=sampler, num_workers=workers, collate_fn=sampler.episodic_collate_fn)
    model = PrototypicalNetworks(network).to(device).train(train)
    optimiser = torch.optim.Adam(model.parameters()) if train else None

    def step(batch: Any) -> object:
        support, labels, query, truth = (tensor.to(device) for tensor in batch[:4])
        model.process_support_set(support, labels)
        scores = model(query)
        return (
            descend(optimiser, F.cross_entropy(scores, truth))
            if optimiser
            else (scores.argmax(1) == truth).sum().item()
        )

    with torch.set_grad_enabled(train):
        return steps_a_second(loader, step)


def train_easyfsl(folder: Path, device: torch.device) -> float:
    return IMAGES * easyfsl_rate(image_folder(folder, "train"), UsualConv4(), device, STEPS, 2, train=True)


def evaluate_easyfsl(folder: Path, device: torch.device) -> float:
    return easyfsl_rate(image_folder(folder, "test"), UsualConv4(), device, STEPS, 2, train=False)


def cached_easyfsl(folder: Path, device: torch.device) -> float:
    from easyfsl.datasets import FeaturesDataset

    labels = np.repeat(np.arange(20), 600).tolist()
    data = FeaturesDataset(labels, unit(torch.randn(len(labels), 128)), list(map(str, range(20))))
    data.targets = labels
    return easyfsl_rate(data, nn.Identity(), device, EPISODES, 0, train=False)


train_ours_float32, matmul_float32 = (partial(arm, precision="float32") for arm in (train_ours, matmul))

if __name__ == "__main__":
    if "ours" in sys.argv[1]:
        hardware.keep_pages()  # as our commands and notebooks do
    print(globals()[sys.argv[1]](Path(sys.argv[2]), torch.device(sys.argv[3])))
