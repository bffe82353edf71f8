"""The backbone that an experiment names: built in, the user's module or file, a saved one, or one from a hub."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import nn

from fslib.bench import code_digest, config, model_file, own_code, store, weights
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.pretrained import HubEncoder, Pretrained, is_same
from fslib.bench.settings import BACKBONE_DEFAULTS, Settings
from fslib.bench.shipped import SHIPPED
from fslib.devices import seeded
from fslib.errors import InputError
from fslib.models import BACKBONES
from fslib.models.encoder import Encoder, Whitening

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
    whitening: Whitening = Encoder.whitening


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


def for_data(s: Settings, data: ImageSet, module: nn.Module | None) -> Backbone:
    """The backbone of an experiment, with what its user declares of it where only she can know what it has seen."""
    found = _ready(data.images.shape[1]) if data.is_features and s.start_from != "features" else _find(s, module)
    seen = found.learned_from
    if seen is None or seen.get("digests") or not Path(seen.get("hub", ".")).expanduser().is_dir():
        return found  # fslib has a record of it, or it is a published model
    if s.pretraining == "base-classes":
        return replace(found, learned_from={"digests": [data.digest], "declared": True})
    if s.pretraining is None:
        config.tell(
            s,
            f"The backbone ({found.name}) counts as external, since fslib doesn't know what it has seen. If that is "
            f"nothing, or only the training classes of {data.name}, set pretraining=base-classes.",
        )
    return found


def _find(s: Settings, module: nn.Module | None = None) -> Backbone:
    """`module` takes the place of the setting `backbone`."""
    if module is not None:
        if not isinstance(module, nn.Module):
            raise InputError(f"backbone must be a torch.nn.Module, not a {type(module).__name__}.")
        return _own(type(module).__name__, module, s.frozen, None, code_digest.of_own(module))
    if s.backbone in BACKBONES:
        if s.frozen:
            raise InputError(f"frozen=True needs weights, and {s.backbone} brings none. Give a saved model's file.")
        return _built_in(s.backbone)
    if own_code.is_spec(s.backbone):
        return _from_code(s.backbone, s.frozen)
    if s.backbone.endswith(".safetensors"):
        path = Path(s.backbone).expanduser()
        shipped = SHIPPED / "data/backbones" / path
        return _saved(shipped if shipped.is_file() and not path.exists() else path, s.frozen is not False)
    return _from_hub(s)


def _ready(width: int) -> Backbone:
    def build(s: Settings, whitened: bool) -> Encoder:
        encoder = Encoder(nn.Conv2d(3, width, 1), whitened=True, image_size=1, pooling="mean")  # to set its width
        encoder.backbone = nn.Identity()
        return encoder

    return Backbone(READY, build, READY, frozen=True, is_as_brought=True, settings=(), learned_from={})


def of_saved(path: Path, metadata: dict[str, Any]) -> Backbone:
    """The layers that a saved model's weights belong to."""
    spec = metadata["settings"]["backbone"]
    if spec == READY:
        raise InputError(f"{path} was trained on ready features, so it can't read images.")
    spec = own_code.locate(spec, path) if own_code.is_spec(spec) else spec
    s = Settings(backbone=spec, frozen=metadata["settings"].get("frozen"))
    if spec in BACKBONES or own_code.is_spec(spec):
        return _find(s)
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
        whitening=kind.whitening,
    )


def _from_code(spec: str, frozen: bool | None) -> Backbone:
    file, name = own_code.load(spec)
    build = getattr(file, name)
    with seeded(0), own_code.user_errors(f"{spec} must build a torch.nn.Module with no arguments"):
        module = build if isinstance(build, nn.Module) else build()
    if not isinstance(module, nn.Module):
        raise InputError(f"{spec} must give a torch.nn.Module, not a {type(module).__name__}.")
    title, revision = f"{Path(str(file.__file__)).name}:{name}", code_digest.of_name(file, name)
    return _own(title, module, frozen, f"{file.__file__}:{name}", revision)


def _own(name: str, module: nn.Module, frozen: bool | None, spec: str | None, revision: str) -> Backbone:
    """A copy of it trains from the weights that it has, unless none of them asks for a gradient."""
    if frozen is None:
        frozen = not any(parameter.requires_grad for parameter in module.parameters())
    module = copy.deepcopy(module).cpu().train()

    def build(s: Settings, whitened: bool) -> Encoder:
        with own_code.user_errors(f"The backbone {name} failed on images of {s.image_size} pixels"):
            encoder = Encoder(copy.deepcopy(module), whitened, s.image_size, "mean" if frozen else "grid")
        if not frozen:
            with own_code.user_errors(
                f"The backbone {name} failed on training crops of crop_size={s.crop_size} pixels"
            ):
                encoder.map_shape(s.crop_size)
        return encoder

    digest = weights.digest(module.state_dict())
    return Backbone(name, build, spec, revision, digest, frozen, is_as_brought=frozen, learned_from={})


def _saved(path: Path, frozen: bool) -> Backbone:
    tensors, metadata = model_file.read(path)
    base, then = of_saved(path, metadata), metadata["settings"]
    if base.is_as_brought and not frozen:
        raise InputError(
            f"The backbone of {path} was frozen when it was saved, and stays so. Fine-tune that backbone itself."
        )
    layers = {name: x for name, x in weights.under("encoder.", tensors).items() if name.startswith("backbone.")}

    def build(s: Settings, whitened: bool) -> Encoder:
        encoder = base.build(s, whitened)
        with weights.fitting(path):
            encoder.load(layers)
        return encoder

    return replace(
        base,
        build=build,
        weights=store.digest([base.weights, weights.digest(layers)]),
        frozen=frozen,
        defaults=base.defaults | {name: then[name] for name in ("image_size", "crop_size", "views") if name in then},
        fixed={name: then[name] for name in ("width", "stride")},
        learned_from=metadata["learned_from"],
    )


def _from_hub(s: Settings, legacy: bool = False) -> Backbone:
    name, frozen = s.backbone, s.frozen is not False
    folder = Path(name).expanduser()
    source = str(folder.resolve()) if folder.is_dir() else name
    stamps = tuple(path.stat().st_mtime_ns for path in sorted(folder.glob("*")))
    network, digest = _downloaded(source, stamps, legacy)

    def build(s: Settings, whitened: bool) -> Encoder:
        return HubEncoder(copy.deepcopy(network), whitened, s.image_size, frozen)

    size = s.image_size if s.is_chosen("image_size") or (s.profile, name) in BACKBONE_DEFAULTS else network.size
    defaults = {"image_size": size, "crop_size": size} | (
        {} if (s.profile, name) in BACKBONE_DEFAULTS else {"views": 1}
    )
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
