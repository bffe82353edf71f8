import shutil
from dataclasses import replace

import pytest
import torch

import fslib
from fslib.bench import store
from fslib.bench.datasets.classes import benchmarks
from fslib.evaluation import class_scores


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"backbone": "conv4+", "views": 4, "method": "hybrid+"},
        {"recipe": "paper", "train_episodes": 60},
    ],
)
def test_easy_classes_are_learned(tiny, changes):
    assert fslib.evaluate(fslib.train(tiny.but(**changes))).row["accuracy"] > 60  # chance is 20


def test_noise_images_score_chance(tiny, tmp_path, write_classes):
    noise = fslib.prepare(write_classes(tmp_path / "noise", count=60, signal=0), size=16)
    for method in ("hybrid", "hybrid+"):
        for score in fslib.measure(
            tiny.but(dataset=noise.folder, episodes=300, method=method), ["balanced", "inductive"]
        ):
            assert score.row["accuracy"] == pytest.approx(20, abs=2.5)


def test_query_labels_never_reach_the_model(tiny):
    model = fslib.train(tiny)
    episodes = model.data.samplers["test"].draw(0, range(3), 5, 1, 3)
    scrambled = replace(episodes, query_labels=episodes.query_labels.flip(1))
    assert torch.equal(
        *(class_scores(model.head, model.features.vectors, model.features.names, e) for e in (episodes, scrambled))
    )


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_test_images_have_no_say_in_training(tiny, tmp_path, write_classes, recipe):
    model = fslib.train(tiny.but(recipe=recipe))
    folder = write_classes(tmp_path / "altered")
    for id_ in model.data.classes.query("split == 'test'")["id"]:
        shutil.rmtree(folder / id_)
        write_classes(folder, [id_], seed=1)
    other = fslib.train(tiny.but(recipe=recipe, dataset=fslib.prepare(folder, size=16).folder))
    assert other.folder != model.folder
    torch.testing.assert_close(other.head.state_dict(), model.head.state_dict(), atol=0, rtol=0)


def test_only_what_a_change_touches_is_trained_again(tiny, fits):
    first = fslib.measure(tiny)
    assert fslib.measure(tiny.but(out="elsewhere"))[0].row == first[0].row
    assert fits == ["pretrain", "Hybrid"]
    fslib.measure(tiny.but(layers=1, seeds=2))
    assert fits[2:] == ["Hybrid"] * 2


def test_wrong_names_gives_every_class_anothers_name(tiny):
    right, wrong = (fslib.train(tiny.but(variant=variant)).features.names for variant in ("full", "wrong-names"))
    taken = (wrong @ right.T).argmax(1)
    assert sorted(taken.tolist()) == list(range(16)) and (taken != torch.arange(16)).all()


def test_search_looks_at_validation_classes_alone(tiny, home):
    best, tried = fslib.search(tiny.but(method="matching", n_shot=3), {"scale": [-10, 10]})
    assert best.options == {"scale": 10} and tried["accuracy"][0] < tried["accuracy"][1]
    assert {store.record(folder)["key"][0]["split"] for folder in (home / "scores").iterdir() if folder.is_dir()} == {
        "val"
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_shot": 6}, "needs 9 images a class"),
        ({"n_way": 6}, "test split of animals has 5 classes"),
        ({"options": {"wieght_decay": 1}}, "Did you mean 'weight_decay'"),
        ({"method": "hybrid+", "recipe": "paper"}, "recipe=fast"),
        ({"n_way": 1000, "n_query": 1000}, "Lower n_way, n_shot or n_query"),
    ],
)
def test_what_cannot_work_stops_before_training(tiny, fits, changes, message):
    with pytest.raises(fslib.InputError, match=message):
        fslib.train(tiny.but(**changes))
    assert not fits


def test_tiered_imagenet_is_split_and_named(tmp_path, write_classes):
    ids = benchmarks().query("dataset == 'tiered-imagenet'")["id"]
    data = fslib.prepare(write_classes(tmp_path / "copy", ids, count=1), size=16)
    assert data.name == "tiered-imagenet" and [len(s.classes) for s in data.samplers.values()] == [351, 97, 160]
