"""The backbone that an experiment names: built in, the user's module or file, a saved one, or one from a hub."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import nn

from fslib.bench import code_digest, hub, model_file, own_code, store, weights
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.pretrained import Pretrained, is_same
from fslib.bench.settings import Settings
from fslib.bench.training import seeded
from fslib.errors import InputError
from fslib.models.backbones import BACKBONES
from fslib.models.encoder import Encoder, ExternalEncoder, ReadyEncoder, Whitening

READY = "features"  # in place of a backbone, for a set of ready features
FINE_TUNING = {"backbone_optimiser": "adamw", "backbone_lr": 1e-5}  # the defaults of a hub model that is not frozen


@dataclass(frozen=True)
class Backbone:
    name: str  # in results
    build: Callable[[Settings, bool], Encoder]  # from the settings, and whether it is whitened
    spec: str | None  # by which a saved model finds its layers again
    revision: int | str = 1  # a built-in backbone's number, or the digest of a user's code
    weights: str = ""  # the digest of those that it brings
    frozen: bool = False
    is_as_brought: bool = False  # whether fslib has never trained its layers, nor will
    settings: tuple[str, ...] = ("image_size", "views")  # the optional ones that it uses
    defaults: dict[str, Any] = field(default_factory=dict)  # for settings that were not chosen
    fixed: dict[str, Any] = field(default_factory=dict)  # settings that can have no other value
    learned_from: dict[str, Any] | None = None  # None where fslib initialises it. Without `digests` it is unknown
    probe: list[float] = field(default_factory=list)  # of a hub model
    whitening: Whitening = Encoder._whitening

    @property
    def is_unknown(self) -> bool:
        """Whether only its user can say what it has seen."""
        if self.learned_from is None or self.learned_from.get("digests"):
            return False
        return Path(self.learned_from.get("hub", ".")).expanduser().is_dir()  # a published model has seen other images

    def pretraining(self, data: ImageSet, from_nothing: str) -> str:
        """The column of that name: `external` unless it is known to have seen only this set's training classes."""
        if self.learned_from is None:
            return from_nothing
        return "base-classes" if self.learned_from.get("digests") == [data.digest] else "external"


def overlap(learned_from: dict[str, Any], data: ImageSet, split: str) -> str:
    """Whether a network has been trained on a split's classes: yes, no, likely or unknown."""
    if learned_from.get("digests") == [data.digest]:
        return "no"
    ids = {id_.casefold() for id_ in data.classes["id"][data.classes["split"] == split]}
    if ids & {id_.casefold() for id_ in learned_from.get("classes", [])}:
        return "yes"
    if learned_from.get("hub") and any(re.fullmatch(r"n\d{8}", id_) for id_ in ids):
        return "likely"  # these are ImageNet's classes, which nearly all published image models have seen
    return "unknown"  # another set may hold the same classes under other names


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
    return _from_hub(s)


def ready(width: int) -> Backbone:
    return Backbone(
        READY, lambda s, _: ReadyEncoder(width), READY, frozen=True, is_as_brought=True, settings=(), learned_from={}
    )


def of_saved(path: Path, metadata: dict[str, Any]) -> Backbone:
    """The layers that a saved model's weights belong to."""
    spec = metadata["settings"]["backbone"]
    if spec == READY:
        raise InputError(f"{path} was trained on ready features, so it can't read images.")
    model_file.check_code(path, metadata, spec)
    s = Settings(backbone=spec, frozen=metadata["settings"].get("frozen"))
    if spec in BACKBONES or own_code.is_spec(spec):
        return find(s)
    hub_model = metadata.get("hub_model", {"legacy": True, "probe": []})
    backbone = _from_hub(s, hub_model["legacy"])
    if backbone.is_as_brought and hub_model["probe"] and not is_same(backbone.probe, hub_model["probe"]):
        raise InputError(f"{spec} has changed since {path} was trained on it. Restore its weights, or train again.")
    return backbone


def _built_in(name: str) -> Backbone:
    kind = BACKBONES[name]
    return Backbone(
        name,
        lambda s, whitened: kind(s.width, s.stride, whitened),
        spec=name,
        revision=kind.REVISION,
        settings=("width", "stride", "image_size", "views"),
        whitening=kind._whitening,
    )


def _from_code(spec: str, frozen: bool | None) -> Backbone:
    build = own_code.load(spec)
    with seeded(0), own_code.user_errors(f"{spec} must build a torch.nn.Module with no arguments"):
        module = build if isinstance(build, nn.Module) else build()
    if not isinstance(module, nn.Module):
        raise InputError(f"{spec} must give a torch.nn.Module, not a {type(module).__name__}.")
    path, name = own_code.split(spec)
    backbone = _own(f"{path.name}:{name}", module, frozen, own_code.absolute(spec))
    return replace(backbone, revision=store.digest([backbone.revision, *own_code.file_digests(path).values()]))


def _own(name: str, module: nn.Module, frozen: bool | None, spec: str | None) -> Backbone:
    """A copy of it trains from the weights that it has, unless none of them asks for a gradient."""
    if frozen is None:
        frozen = not any(parameter.requires_grad for parameter in module.parameters())
    module = copy.deepcopy(module).cpu().train()

    def build(s: Settings, whitened: bool) -> Encoder:
        kind = ExternalEncoder if frozen else Encoder
        with own_code.user_errors(f"The backbone {name} failed on images of {s.image_size} pixels"):
            encoder = kind(copy.deepcopy(module), whitened, s.image_size)
        if not frozen:
            with own_code.user_errors(
                f"The backbone {name} failed on training crops of crop_size={s.crop_size} pixels"
            ):
                encoder.map_shape(s.crop_size)
        return encoder

    revision, digest = code_digest.digest(module), weights.digest(module.state_dict())
    return Backbone(name, build, spec, revision, digest, frozen, is_as_brought=frozen, learned_from={})


def _saved(path: Path, frozen: bool) -> Backbone:
    tensors, metadata = model_file.read(path)
    base, kept = of_saved(path, metadata), metadata["settings"]
    if base.is_as_brought and not frozen:
        raise InputError(
            f"The backbone of {path} was frozen when it was saved, and stays so. Fine-tune that backbone itself."
        )
    layers = {name: x for name, x in weights.under("encoder.", tensors).items() if name.startswith("backbone.")}

    def build(s: Settings, whitened: bool) -> Encoder:
        encoder = base.build(s, whitened)
        encoder.load(layers)
        return encoder

    return replace(
        base,
        build=build,
        weights=store.digest([base.weights, weights.digest(layers)]),
        frozen=frozen,
        defaults=base.defaults | {name: kept[name] for name in ("image_size", "crop_size", "views") if name in kept},
        fixed={name: kept[name] for name in ("width", "stride")},
        learned_from=metadata["learned_from"],
    )


def _from_hub(s: Settings, legacy: bool = False) -> Backbone:
    name, frozen = s.backbone, s.frozen is not False
    folder = Path(name).expanduser()
    source = str(folder.resolve()) if folder.is_dir() else name
    stamps = tuple(path.stat().st_mtime_ns for path in sorted(folder.glob("*")))
    network, digest = _downloaded(source, stamps, legacy)

    def build(s: Settings, whitened: bool) -> Encoder:
        own = copy.deepcopy(network)
        return ExternalEncoder(own if frozen else own.unfreeze(), whitened, s.image_size)

    size = s.image_size if s.is_chosen("image_size") or name in hub.DEFAULTS else network.size
    defaults = {"image_size": size, "crop_size": size} | ({} if name in hub.DEFAULTS else {"views": 1})
    return Backbone(
        folder.resolve().name if folder.is_dir() else name,
        build,
        spec=source,
        weights=digest,
        frozen=frozen,
        is_as_brought=frozen,
        defaults=defaults | ({} if frozen else FINE_TUNING),
        learned_from={"hub": name},
        probe=network.probe,
    )


@lru_cache(1)
def _downloaded(source: str, stamps: tuple[int, ...], legacy: bool) -> tuple[Pretrained, str]:
    network = Pretrained(source, legacy)
    return network, network.digest()
