"""Heads that reach the backbone: on feature maps, on images, and with inner loops."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fslib
from fslib import InputError

PROTOCOLS = ["balanced", "unbalanced", "inductive"]


class OnMaps(fslib.Head):
    INPUT, MAP_SIZE = "maps", 3
    OPTIONS, GRID = {"sign": 1.0}, {"sign": [-1, 1]}

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.weights = nn.Parameter(torch.ones(blueprint.map_shape))

    def forward(self, task):
        prototypes = task.class_means(task.support)
        distances = (self.weights * (task.query[:, :, None] - prototypes[:, None])).square().mean((3, 4, 5))
        return -self.options["sign"] * distances


class OnPooled(fslib.Head):
    INPUT, TRANSDUCTIVE = "maps", True

    def forward(self, task):
        return task.pooled.query @ task.pooled.class_means(task.pooled.support).mT


class OnImages(fslib.Head):
    INPUT = "images"

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.backbone = blueprint.backbone.requires_grad_(False)

    def forward(self, task):
        support, query = (self.backbone(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (task.support, task.query))
        return query @ task.class_means(support).mT


class MAML(fslib.Head):
    """Second order, through `functional_call`."""

    INPUT = "images"

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.backbone = blueprint.backbone

    def forward(self, task):
        def scores(weights, images):
            return 10 * torch.func.functional_call(self.backbone, weights, images) @ centres.T

        answers = []
        for support, labels, query in zip(task.support, task.labels, task.query, strict=True):
            weights, centres = (
                dict(self.backbone.named_parameters()),
                F.one_hot(labels).float().T @ self.backbone(support),
            )
            loss = F.cross_entropy(scores(weights, support), labels)
            gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=self.training)
            answers.append(
                scores({name: weights[name] - 0.01 * g for name, g in zip(weights, gradients, strict=True)}, query)
            )
        return torch.stack(answers)


class Logistic(fslib.Head):
    def forward(self, task):
        weights = torch.zeros_like(task.class_means(task.support), requires_grad=True)
        optimiser = torch.optim.SGD([weights], 10)
        for _ in range(3):
            optimiser.zero_grad()
            F.cross_entropy((task.support @ weights.mT).flatten(0, 1), task.labels.flatten()).backward()
            optimiser.step()
        return task.query @ weights.mT


@pytest.mark.parametrize("head", [OnPooled, OnImages])
def test_maps_and_images_are_of_the_episodes_that_vectors_meet(tiny, fits, head):
    theirs = fslib.measure(tiny.but(method="prototype"), PROTOCOLS)
    for found, expected in zip(fslib.measure(tiny, PROTOCOLS, head), theirs, strict=True):
        assert np.array_equal(found.scores, expected.scores)
    assert fits == ["pretrain"]


def test_maps_are_the_backbones_own_and_are_computed_once(tiny, home):
    model = fslib.train(tiny, OnMaps)
    episodes = model.data.samplers["test"].draw(0, [0], 5, 1, 3)
    expected = F.adaptive_max_pool2d(model.encoder.maps(model.preprocess(model.data.images[episodes.query[0]])), 3)
    torch.testing.assert_close(model.features.task(episodes).query[0], expected, atol=0.01, rtol=0.01)

    (file,) = home.glob("maps/*/maps.npy")
    written = file.stat().st_mtime_ns
    best, _ = fslib.search(tiny.but(n_shot=2), head=OnMaps)
    assert best.options == {"sign": 1} and file.stat().st_mtime_ns == written


@pytest.mark.parametrize(("head", "recipe"), [(OnMaps, "fast"), (OnMaps, "paper"), (MAML, "fast"), (Logistic, "fast")])
def test_it_is_trained_tabled_saved_and_labels_photos(tiny, tmp_path, head, recipe):
    s = tiny.but(recipe=recipe, crop_size=20, method=f"{__file__}:{head.__name__}")
    results = fslib.Results(s.out)
    rows = results.add("comparison", fslib.measure(s, PROTOCOLS))
    assert (rows["accuracy"] > 50).all() and set(rows["recipe"]) == {recipe}

    model = fslib.train(s)
    path, images = model.save(tmp_path / "model.safetensors"), model.data.images
    assert fslib.evaluate(fslib.load_model(path), dataset=s.dataset).row["accuracy"] == pytest.approx(
        rows["accuracy"][0], abs=1
    )
    for inductive in (False, True):
        assert fslib.Classifier(path, inductive).fit(images[[0, 8]], ["ant", "bear"]).predict(images[[1, 9]]) == [
            "ant",
            "bear",
        ]


def test_a_head_trains_its_own_copy_of_the_backbone(tiny):
    shared = copy.deepcopy(fslib.train(tiny).encoder.state_dict())
    model = fslib.train(tiny, MAML)
    torch.testing.assert_close(model.encoder.state_dict(), shared, atol=0, rtol=0)
    assert not model.head.backbone.state_dict()["backbone.0.weight"].equal(shared["backbone.0.weight"])


def test_a_head_with_batch_statistics_meets_each_query_alone(tiny):
    class Centred(fslib.Head):
        def forward(self, task):
            return (task.query - task.query.mean((0, 1))) @ task.class_means(task.support).mT

    together, alone = fslib.measure(tiny, ["balanced", "inductive"], Centred)
    assert together.row["accuracy"] > 60 and alone.row["accuracy"] == pytest.approx(20)  # alone, it is left with zeros


def test_a_head_on_maps_says_that_features_alone_will_not_do():
    with pytest.raises(InputError, match="OnMaps reads maps.*start_from=backbone"):
        fslib.train(fslib.settings("laptop", setup="conv4-long", start_from="features"), OnMaps)


def test_a_mistyped_input_is_named(tiny):
    with pytest.raises(InputError, match="Did you mean 'maps'"):
        fslib.train(tiny, type("Typo", (OnMaps,), {"INPUT": "map"}))
