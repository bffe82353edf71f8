from unittest.mock import MagicMock

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub.errors import GatedRepoError

from fslib import InputError
from fslib.augment import resize
from fslib.bench import hub_files
from fslib.bench.hub import is_hub_id
from fslib.bench.pretrained import Pretrained

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = SMALL | {"image_size": 32, "patch_size": 8}
MEAN, DEVIATION = [0.2, 0.4, 0.6], [0.1, 0.3, 0.5]
PIXELS = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8))
NORMALISED = ((PIXELS / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)


def saved(network, folder):
    network.eval().save_pretrained(folder)
    transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=DEVIATION).save_pretrained(folder)
    return network


def test_hub_ids_are_told_from_files_and_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    (tmp_path / "config.json").write_text("{}")
    assert all(map(is_hub_id, ["dinov2-small", "timm/resnet18.a1_in1k", tmp_path]))
    assert not any(map(is_hub_id, ["conv4", "runs/demo", "./gone", "runs/gone.safetensors", "nets/my.py:build"]))


def test_a_classifier_without_a_trained_pooler_gives_its_class_token(tmp_path):
    network = saved(transformers.ViTForImageClassification(transformers.ViTConfig(**VIT)), tmp_path)
    model = Pretrained(tmp_path)
    assert (model.size, model.width) == (32, 16) and model(resize(PIXELS, 48)).shape == (2, 16)
    torch.testing.assert_close(model(resize(PIXELS, 32)), network.vit(NORMALISED).last_hidden_state[:, 0])


def test_a_convolutional_network_stays_frozen_in_training(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])
    network = saved(transformers.ResNetModel(config), tmp_path)
    model = Pretrained(tmp_path).train()
    assert not any(weight.requires_grad for weight in model.parameters())
    torch.testing.assert_close(model(resize(PIXELS, 32)), network(NORMALISED).pooler_output.flatten(1))


def test_a_model_of_images_and_text_gives_its_image_tower(tmp_path):
    config = transformers.CLIPConfig(vision_config=VIT, text_config=SMALL | {"vocab_size": 8})
    network = saved(transformers.CLIPModel(config), tmp_path)
    torch.testing.assert_close(Pretrained(tmp_path)(resize(PIXELS, 32)), network.vision_model(NORMALISED).pooler_output)


def test_a_timm_model_of_one_fixed_size_takes_any(tmp_path):
    network = timm.create_model("test_vit", pretrained_cfg_overlay={"mean": MEAN, "std": DEVIATION}).eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    model = Pretrained(tmp_path)
    assert model.size == 160 and model(resize(PIXELS, 32)).shape == (2, model.width)
    normalised = torch.nn.functional.interpolate(NORMALISED, 160, mode="bilinear")
    expected = network.forward_head(network.forward_features(normalised), pre_logits=True)
    torch.testing.assert_close(model(resize(PIXELS, 160)), expected, atol=1e-4, rtol=0)


def test_a_folder_without_its_preprocessing_warns(tmp_path):
    transformers.Dinov2Model(transformers.Dinov2Config(**VIT)).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="no preprocessor_config.json"):
        assert Pretrained(tmp_path).size == 32


def test_a_model_that_cannot_be_had_is_explained(tmp_path, monkeypatch):
    transformers.BertConfig().save_pretrained(tmp_path / "text")
    with pytest.raises(InputError, match="bert model, which doesn't turn an image into a vector"):
        Pretrained(tmp_path / "text")
    transformers.ViTConfig(**VIT).save_pretrained(tmp_path / "empty")
    with pytest.raises(InputError, match="Can't load .*empty"):
        Pretrained(tmp_path / "empty")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="nobody/nothing .* can't be downloaded"):
        Pretrained("nobody/nothing")
    monkeypatch.setattr(hub_files, "_network", MagicMock(side_effect=ImportError("requires the timm library")))
    with pytest.raises(InputError, match=r'pip install "\.\[pretrained\]"'):
        Pretrained("timm/resnet18.a1_in1k")


def by_own_processor(network, processor, folder, **more):
    """The model as fslib loads it, and what the network says of the pictures through its processor."""
    network.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return Pretrained(folder), network(**processor(list(PIXELS.numpy()), return_tensors="pt"), **more)


SQUARE = {"size": {"height": 32, "width": 32}}


def test_a_masked_autoencoder_sees_the_whole_image_every_time(tmp_path):
    network = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT, initializer_range=0.2))
    model, _ = by_own_processor(network, transformers.ViTImageProcessor(**SQUARE), tmp_path)
    network.config.mask_ratio = 0.0
    expected = network((PIXELS.permute(0, 3, 1, 2) / 127.5) - 1).last_hidden_state[:, 0]
    assert torch.equal(model(resize(PIXELS, 32)), model(resize(PIXELS, 32)))
    torch.testing.assert_close(model(resize(PIXELS, 32)), expected, atol=1e-4, rtol=0)


def test_a_transformer_without_a_class_token_gives_the_mean_unless_a_release_saved_it(tmp_path):
    network = transformers.IJepaModel(transformers.IJepaConfig(**VIT))
    model, outputs = by_own_processor(network, transformers.ViTImageProcessor(**SQUARE), tmp_path)
    legacy = Pretrained(tmp_path, legacy=True)
    torch.testing.assert_close(model(resize(PIXELS, 32)), outputs.last_hidden_state.mean(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(legacy(resize(PIXELS, 32)), outputs.last_hidden_state[:, 0], atol=1e-4, rtol=0)
    assert model.digest() != legacy.digest()


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.MobileViTImageProcessor(size=32, crop_size=32),  # BGR
        lambda: transformers.EfficientNetImageProcessor(**SQUARE, image_mean=MEAN, image_std=DEVIATION),  # twice
    ],
)
def test_colours_are_those_of_the_model_s_processor(tmp_path, processor):
    network = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1]))
    model, outputs = by_own_processor(network, processor(), tmp_path)
    torch.testing.assert_close(model(resize(PIXELS, 32)), outputs.pooler_output.flatten(1), atol=1e-3, rtol=1e-4)


def test_swin_takes_other_sizes(tmp_path):
    config = transformers.SwinConfig(image_size=32, embed_dim=8, depths=[2, 2], num_heads=[1, 1], window_size=4)
    model, _ = by_own_processor(transformers.SwinModel(config), transformers.ViTImageProcessor(**SQUARE), tmp_path)
    assert all(model(resize(PIXELS, size)).shape == (2, 16) for size in (16, 32, 44))


def test_naflex_and_gated_models_are_refused_with_the_cause(tmp_path, monkeypatch):
    transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**SMALL)).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="NaFlex"):
        Pretrained(tmp_path)

    def refuse(*_, **__):
        raise GatedRepoError("401", response=MagicMock())

    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match="somebody/gated is gated. Ask for access"):
        Pretrained("somebody/gated")


def test_weights_under_their_published_names_are_taken(tmp_path):
    network = saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path)
    published = {name: x + 1 for name, x in hub_files.as_published(network).items()}
    assert "encoder.layer.0.attention.attention.query.weight" in published
    expected = {name: x + 1 for name, x in network.state_dict().items()}
    torch.testing.assert_close(dict(hub_files.as_installed(Pretrained(tmp_path).network, published)), expected)
