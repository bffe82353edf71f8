"""The backbone that an experiment names: built in, the user's module or file, a saved one, or one from a hub."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import nn

from fslib.core import own_code, store, weights
from fslib.core.training import seeded
from fslib.datasets.imageset import ImageSet
from fslib.errors import InputError
from fslib.fewshot import model_file
from fslib.fewshot.config import Settings
from fslib.models import hub
from fslib.models.backbones import BACKBONES
from fslib.models.encoder import Encoder, ExternalEncoder, ReadyEncoder
from fslib.models.pretrained import Pretrained

READY = "features"  # in place of a backbone, for a set of ready features


@dataclass(frozen=True)
class Backbone:
    name: str  # in results
    build: Callable[[Settings, bool], Encoder]  # from the settings, and whether it is whitened
    spec: str | None  # by which a saved model finds its layers again
    revision: int | str = 1  # a built-in backbone's number, or the digest of a user's code
    weights: str = ""  # the digest of those that it brings
    frozen: bool = False
    centred_only: bool = False  # whether its features are taken as they come, with no pooling grid and no whitening
    end_to_end: bool = True  # whether it can train together with a head
    settings: tuple[str, ...] = ("image_size", "views")  # the optional ones that it reads
    suited: dict[str, Any] = field(default_factory=dict)  # its defaults
    learned_from: dict[str, Any] | None = None  # None: nothing but the experiment's own data. Empty: unknown

    def is_external(self, data: ImageSet) -> bool:
        """Whether it has seen other images than this set's training classes."""
        return self.learned_from is not None and self.learned_from.get("digests") != [data.digest]


def overlap(learned_from: dict[str, Any], data: ImageSet, split: str) -> str:
    """Whether a network has been trained on a split's classes: yes, no, likely or unknown."""
    ids = set(data.classes["id"][data.classes["split"] == split])
    if ids & set(learned_from.get("classes", [])):
        return "yes"
    if learned_from.get("hub") and any(re.fullmatch(r"n\d{8}", id_) for id_ in ids):
        return "likely"  # these are ImageNet's classes, which nearly all published image models have seen
    return "no" if learned_from.get("digests") else "unknown"


def find(s: Settings, module: nn.Module | None = None) -> Backbone:
    """`module` takes the place of the setting `backbone`."""
    if module is not None:
        if not isinstance(module, nn.Module):
            raise InputError(f"backbone must be a torch.nn.Module, not a {type(module).__name__}.")
        return _own(type(module).__name__, module, s.frozen, spec=None)
    if s.backbone in BACKBONES:
        if s.frozen:
            raise InputError(f"frozen=True needs weights, and {s.backbone} brings none. Give a saved model's file.")
        return _built_in(s.backbone)
    if own_code.is_spec(s.backbone):
        return _from_code(s.backbone, s.frozen)
    if s.backbone.endswith(".safetensors"):
        return _saved(Path(s.backbone).expanduser(), s.frozen is not False)
    if s.frozen is False:
        raise InputError(f"{s.backbone} comes from a hub and stays frozen. To train it, return it from file.py:build.")
    return _from_hub(s.backbone)


def ready(width: int) -> Backbone:
    return Backbone(
        READY, lambda s, _: ReadyEncoder(width), READY, frozen=True, centred_only=True, settings=(), learned_from={}
    )


def of_saved(path: Path, facts: dict[str, Any]) -> Backbone:
    """The layers that a saved model's weights belong to."""
    spec = facts["settings"]["backbone"]
    if spec == READY:
        raise InputError(f"{path} was trained on ready features, so it can't read images.")
    model_file.check_code(path, facts, spec)
    return find(Settings(backbone=spec, frozen=facts["settings"].get("frozen")))


def _built_in(name: str) -> Backbone:
    kind = BACKBONES[name]
    return Backbone(
        name,
        lambda s, whitened: kind(s.width, s.stride, whitened),
        spec=name,
        revision=kind.REVISION,
        end_to_end=kind.END_TO_END,
        settings=("width", "stride", "image_size", "views"),
    )


def _from_code(spec: str, frozen: bool | None) -> Backbone:
    build = own_code.load(spec)
    with seeded(0), own_code.blamed(f"{spec} must build a torch.nn.Module with no arguments"):
        module = build if isinstance(build, nn.Module) else build()
    if not isinstance(module, nn.Module):
        raise InputError(f"{spec} must give a torch.nn.Module, not a {type(module).__name__}.")
    path, name = own_code.split(spec)
    backbone = _own(f"{path.name}:{name}", module, frozen, own_code.absolute(spec))
    return replace(backbone, revision=store.digest([backbone.revision, own_code.file_digest(spec)]))


def _own(name: str, module: nn.Module, frozen: bool | None, spec: str | None) -> Backbone:
    """A copy of it trains from the weights that it has, unless none of them asks for a gradient."""
    if frozen is None:
        frozen = not any(parameter.requires_grad for parameter in module.parameters())
    module = copy.deepcopy(module).cpu().train()

    def build(s: Settings, whitened: bool) -> Encoder:
        kind = ExternalEncoder if frozen else Encoder
        with own_code.blamed(f"The backbone {name} failed on images of {s.image_size} pixels"):
            encoder = kind(copy.deepcopy(module), whitened, s.image_size)
        if not frozen:
            with own_code.blamed(f"The backbone {name} failed on training crops of crop_size={s.crop_size} pixels"):
                encoder.blank_maps(s.crop_size)
        return encoder

    revision, digest = store.digest(own_code.fingerprint(module)), weights.digest(module.state_dict())
    return Backbone(
        name, build, spec, revision, digest, frozen, centred_only=frozen, learned_from={} if frozen else None
    )


def _saved(path: Path, frozen: bool) -> Backbone:
    tensors, facts = model_file.read(path)
    base, kept = of_saved(path, facts), facts["settings"]
    if base.centred_only and not frozen:
        raise InputError(f"The backbone of {path} was frozen when it was saved, and stays so.")
    layers = {name: x for name, x in weights.under("encoder.", tensors).items() if name.startswith("backbone.")}

    def build(s: Settings, whitened: bool) -> Encoder:
        if (s.width, s.stride) != (kept["width"], kept["stride"]):
            raise InputError(f"{path} has width={kept['width']} and stride={kept['stride']}. Leave these settings out.")
        encoder = base.build(s, whitened)
        encoder.load(layers)
        return encoder

    return replace(
        base,
        build=build,
        weights=store.digest([base.weights, weights.digest(layers)]),
        frozen=frozen,
        suited={name: kept[name] for name in ("width", "stride", "image_size", "crop_size", "views") if name in kept},
        learned_from=facts.get("learned_from", {}),
    )


def _from_hub(name: str) -> Backbone:
    folder = Path(name).expanduser()
    source = str(folder.resolve()) if folder.is_dir() else name
    stamps = tuple(path.stat().st_mtime_ns for path in sorted(folder.glob("*")))
    network, digest = _downloaded(source, stamps)
    return Backbone(
        folder.resolve().name if folder.is_dir() else name,
        lambda s, whitened: ExternalEncoder(copy.deepcopy(network), whitened, s.image_size),
        spec=source,
        weights=digest,
        frozen=True,
        centred_only=True,
        suited={} if name in hub.DEFAULTS else {"image_size": network.size, "views": 1},
        learned_from={"hub": name},
    )


@lru_cache(1)
def _downloaded(source: str, stamps: tuple[int, ...]) -> tuple[Pretrained, str]:
    with seeded(0):
        network = Pretrained(source)
    return network, weights.digest(network.state_dict())
