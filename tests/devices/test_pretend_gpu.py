"""The paths of a GPU, on a pretend one that refuses tensors of mixed devices."""

from pathlib import Path

import pytest
import torch
from torch import nn

import fslib
from fslib import InputError
from fslib.bench import check, cli, features, hardware, parallel, semi, training
from fslib.models.heads.prototype import Prototype


def test_the_pretend_gpu_refuses_mixed_devices(pretend):
    with pretend["cuda"](), pytest.raises(RuntimeError, match="on cuda and on the cpu"):
        torch.ones(2, device="cuda") + torch.ones(2)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_check_passes_every_path(pretend, capsys, kind):
    with pretend[kind]():
        status = cli.main(["check"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert f"Device: {'pretend' if kind == 'cuda' else kind}" in printed and "emoji" in printed
    assert printed.count("\nok ") == len(check.paths())


def test_check_fails_where_a_device_computes_wrongly(pretend, monkeypatch, capsys):
    forward, paths = Prototype.forward, check.paths()
    monkeypatch.setattr(Prototype, "forward", lambda self, task: forward(self, task) * (2 - task.query.is_cpu))
    monkeypatch.setattr(check, "paths", lambda: {name: paths[name] for name in ("head prototype", "head matching")})
    with pretend["cuda"]():
        assert cli.main(["check"]) == 1
    printed = capsys.readouterr().out
    assert "FAILED  head prototype" in printed and "ok      head matching" in printed


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_model_is_trained_saved_and_used(pretend, tiny, tmp_path, write_classes, kind, recipe):
    files = sorted(write_classes(tmp_path / "own", ["ant", "bear"], 2).glob("*/*"))
    with pretend[kind]():
        model = fslib.train(tiny.but(device="auto", recipe=recipe))
        assert model.features.device.type == kind
        assert fslib.evaluate(model, "inductive", dataset="emoji").row["accuracy"] > 0
        assert fslib.evaluate(model).row["accuracy"] > 40
        classifier = fslib.Classifier(model.save(tmp_path / "model.safetensors"))
        assert classifier.fit(files[::2], ["ant", "bear"]).predict(files[1::2]) == ["ant", "bear"]


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_hub_model_and_a_deep_cnn_run(pretend, hub_model, tiny, animals, tmp_path, write_classes, kind):
    files = sorted(write_classes(tmp_path / "own", ["ant", "bear"], 2).glob("*/*"))
    small = {"image_size": 16, "steps": 1, "labelled_batch": 2, "unlabelled_batch": 2}
    with pretend[kind]():
        assert fslib.Classifier(hub_model).fit(files[::2], ["a", "b"]).predict(files[1::2]) == ["a", "b"]
        assert fslib.measure(tiny.but(device="auto", backbone=hub_model, image_size=32))[0].row["accuracy"] > 40
        model = semi.train(semi.settings("demo", dataset=tmp_path / "own", cnn="resnet18", **small), hold_out=False)
        assert next(model.network.parameters()).device.type == kind


@pytest.mark.parametrize(("precision", "used", "tf32"), [("auto", "bf16", True), ("float32", "float32", False)])
def test_float32_turns_tf32_off_and_the_row_says_which_ran(pretend, tiny, precision, used, tf32):
    with pretend["cuda"](bf16=True):
        (score,) = fslib.measure(tiny.but(device="cuda", precision=precision))
    assert score.row["device"] == f"pretend, {used}" and torch.backends.cudnn.allow_tf32 == tf32


def test_a_card_too_old_for_the_kernels_is_passed_over(pretend, monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch, "ones", no_kernel)
    with pretend["cuda"]():
        assert hardware.choose().type == "cpu" and "no kernel image" in capsys.readouterr().err
        with pytest.raises(InputError, match="no kernel image.*pytorch.org"):
            hardware.choose("cuda")


def test_a_build_without_cuda_beside_a_card_is_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    assert hardware.choose().type == "cpu" and "this build of it has no CUDA" in capsys.readouterr().err


@pytest.mark.parametrize("views", [1, 4])
def test_a_batch_of_features_follows_the_free_memory(pretend, views):
    s, sizes = fslib.settings("paper", views=views), []
    for memory in (1e9, 4e9):
        with pretend["cuda"](memory=memory):
            sizes.append(features.batch_size(s, torch.device("cuda")))
    first_map = 4 * 64 * (84 if views == 1 else 126) ** 2
    assert 4 * sizes[0] <= sizes[1] < 4 * sizes[0] + 4 and 10 * sizes[1] * first_map < 4e9


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")])
def test_a_full_card_gives_advice(error):
    def loss(step, random):
        raise error

    with pytest.raises(InputError, match="memory ran out while training x. Use smaller"):
        training.fit(training.Plan("training x", training.Objective(loss), [], 1, lambda step: 1, 0))


def test_under_torchrun_a_rank_keeps_to_its_card_and_syncs_batch_norm(pretend, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(parallel, "size", lambda: 2)
    monkeypatch.setattr(nn.parallel, "DistributedDataParallel", lambda model, **_: model)
    with pretend["cuda"](), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        patch.setattr(torch.cuda, "set_device", (opened := []).append)
        assert [hardware.choose()] == opened == [torch.device("cuda:1")]
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).to("cuda")
        weights = list(model.parameters())
        assert isinstance(parallel.spread(model)[1], nn.SyncBatchNorm) and isinstance(model[1], nn.SyncBatchNorm)
        assert all(a is b for a, b in zip(weights, model.parameters(), strict=True))


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("head", ["OnMaps", "OnImages"])
def test_heads_on_maps_and_images_run_with_a_loss_and_an_augmentation_of_ones_own(pretend, tiny, kind, head):
    s = tiny.but(device="auto", method=f"{Path(__file__).parents[1]}/fewshot/test_inputs.py:{head}")
    with pretend[kind]():
        (score,) = fslib.measure(s, loss=nn.CrossEntropyLoss(), augment=lambda images: images.flip(3))
    assert score.row["accuracy"] > 50


def test_cudnn_times_its_algorithms_unless_float32_is_asked_for(pretend, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    with pretend["cuda"]():
        for precision, expected in (("auto", True), ("float32", False)):
            hardware.autocast(torch.device("cuda"), precision)
            assert torch.backends.cudnn.benchmark is expected


def test_mps_is_seeded_and_left_as_it_was(monkeypatch):
    calls = []
    for name in ("is_built", "is_available"):
        monkeypatch.setattr(torch.backends.mps, name, lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda: "before")
    for name in ("manual_seed", "set_rng_state"):
        monkeypatch.setattr(torch.mps, name, calls.append)
    with training.seeded(7):
        assert calls == [7]
    assert calls == [7, "before"]


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_nccl_is_taken_only_where_it_exists(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(parallel.dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(parallel.dist, "init_process_group", (started := []).append)
    monkeypatch.setattr(parallel.dist, "destroy_process_group", lambda: None)
    with parallel.group(torch.device("cuda")):
        assert started == [backend]
