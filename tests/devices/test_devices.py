"""What a GPU needs of the code, tried without one."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import fslib
from fslib import InputError, models
from fslib.bench import check, cli, features, hardware
from fslib.bench.pretrained import Pretrained


@pytest.mark.parametrize(
    ("backbone", "method"), [("conv4", "hybrid"), ("conv4+", "tpn"), ("resnet12", "gnn"), ("resnet12+", "relation")]
)
def test_a_step_of_training_keeps_every_tensor_on_a_second_device(backbone, method):
    """The `meta` device refuses tensors of the CPU, as a GPU does. It has no values, so the step ends at its loss."""
    encoder, names = models.BACKBONES[backbone](4), torch.eye(6)
    blueprint = fslib.Blueprint(names, torch.zeros(6, encoder.out_features), map_shape=(encoder.channels, 1, 1))
    head, sampler = models.HEADS[method](blueprint).to("meta"), fslib.Sampler(np.arange(6).repeat(4)).shaped(3, 1, 2)
    with pytest.raises(RuntimeError, match=r"item\(\) cannot be called on meta"):
        fslib.training.train_end_to_end(
            encoder.to("meta"), head, np.zeros((24, 16, 16, 3), np.uint8), names, sampler, 1
        )


def test_check_passes_here_and_fails_where_a_device_computes_wrongly(monkeypatch, capsys):
    assert cli.main(["check", "--device", "cpu"]) == 0
    assert capsys.readouterr().out.count("\nok ") == 4

    signs, gradient = iter([1, -1] + [1] * 6), check._gradient
    monkeypatch.setattr(check, "_gradient", lambda *given: next(signs) * gradient(*given))
    assert cli.main(["check", "--device", "cpu", "--precision", "float32"]) == 1
    assert "FAILED  pretrain" in capsys.readouterr().out


def test_a_card_that_cannot_be_used_is_passed_over_with_the_cause(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert hardware.choose().type == "cpu" and "no kernel image" in capsys.readouterr().err
    with pytest.raises(InputError, match="no kernel image.*pytorch.org"):
        hardware.choose("cuda")


def test_a_batch_of_features_follows_the_free_memory(monkeypatch):
    sizes = []
    for free in (1e9, 4e9):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 16e9))
        sizes.append(features.batch_size(fslib.settings("paper"), torch.device("cuda")))
    assert sizes == [34, 138]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")])
def test_a_full_card_gives_advice(error):
    with pytest.raises(InputError, match="memory ran out. Use smaller"), hardware.fast("auto"):
        raise error


@pytest.mark.parametrize(("precision", "during"), [("auto", True), ("float32", False)])
def test_cudnn_s_switches_change_only_for_the_length_of_a_call(tiny, monkeypatch, precision, during):
    cudnn, seen = torch.backends.cudnn, set()
    monkeypatch.setattr(cudnn, "allow_tf32", not during)
    monkeypatch.setattr(cudnn, "benchmark", not during)
    fslib.train(tiny.but(precision=precision), on_progress=lambda _: seen.add((cudnn.allow_tf32, cudnn.benchmark)))
    assert seen == {(during, during)} and cudnn.allow_tf32 == cudnn.benchmark != during


FREED = """
import numpy, psutil
from fslib.bench import hardware

with hardware.fast("auto"):
    numpy.ones(2**25)
numpy.ones(2**25)
before = psutil.Process().memory_info().rss
hardware.keep_pages()
numpy.ones(2**25)
print(psutil.Process().memory_info().rss - before)
"""


@pytest.mark.skipif(not hardware.IS_GLIBC, reason="needs glibc")
def test_freed_memory_is_returned_after_a_call_and_kept_by_our_commands():
    assert int(subprocess.run([sys.executable, "-c", FREED], capture_output=True, check=True).stdout) > 2**27


def test_a_hub_model_of_fixed_size_resizes_on_the_cpu_under_mps(hub_model, monkeypatch):
    """MPS lacks antialiased interpolation. `off_mps` is what moves work from there."""
    network, moved = Pretrained(hub_model), []
    network._one_size_only = True
    monkeypatch.setattr("fslib.bench.pretrained.off_mps", lambda work, x: moved.append(work(x)) or moved[-1])
    network(torch.zeros(1, 3, 20, 20))
    assert [x.shape for x in moved] == [(1, 3, 32, 32)]
