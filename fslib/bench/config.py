"""How a setting is declared, and how a profile gives settings their defaults."""

import re
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fslib.errors import InputError, notice, unknown


@dataclass(frozen=True)
class Affects:
    """The first stage whose outcome a setting can change. An optional setting counts only where it is used."""

    stage: str | None
    optional: bool


def setting(default: Any, meaning: str, stage: str | None, optional: bool = False, **limits: Any) -> Any:
    """Declare a setting. Identities, notebooks, the command line and the reference all take it from here."""
    field = Field(default, description=meaning, **limits)
    field.metadata.append(Affects(stage, optional))
    return field


def _as_list(value: object) -> object:
    """`-p shots 1,5` and `-p shots 5` both mean a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int | Path) else list(value) if isinstance(value, range) else value


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError("Choices: auto, cpu, mps, cuda, or one card such as cuda:1")
    return name


Listed = BeforeValidator(_as_list)
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]
Device = Annotated[str, AfterValidator(_device)]


class Common(BaseModel):
    """The settings of both papers' experiments."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    profile: str = setting("paper", "the set of defaults: demo, laptop, gpu or paper", None)
    out: Text = setting("runs/paper", "the folder for results", None, min_length=1)
    device: Device = setting("auto", "auto takes CUDA, then MPS, then the CPU", None)
    precision: Literal["auto", "float32"] = setting("auto", "auto uses bf16 where the hardware has it", "network")
    retrain: bool = setting(False, "train again what the store holds", None)
    split: Literal["val", "test"] = setting("test", "test, or val while you explore", "scores")
    seed: int = setting(0, "the first seed", "head", ge=0, lt=2**32)
    seeds: int = setting(3, "how many seeds", None, ge=1)
    labels: Text | None = setting(None, "the one label table of a folder to read; the word none ignores all", None)
    label_column: Text | None = setting(None, "that table's column of classes", None)
    path_column: Text | None = setting(None, "that table's column of images", None)
    skip_unreadable: bool = setting(False, "leave out a folder's damaged images, and name them", None)

    PROFILES: ClassVar[dict[str, dict[str, Any]]]
    _chosen: dict[str, Any] = {}
    _run: str | None = None  # see `in_one_run`
    _pass: str | None = None  # see `in_one_pass`

    def model_post_init(self, context: Any) -> None:
        self._chosen = {"profile": self.profile} | {name: getattr(self, name) for name in self.model_fields_set}

    @classmethod
    def of(cls, profile: str, **changes: Any) -> Self:
        """A profile's defaults with some changed, validated. A value of None changes nothing."""
        if profile not in cls.PROFILES:
            raise unknown("profile", str(profile), cls.PROFILES)
        for name in changes:
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)
        chosen = {"profile": profile} | {name: value for name, value in changes.items() if value is not None}
        defaults = {"out": f"runs/{profile}"} | cls.PROFILES[profile]
        implied = cls._checked(defaults, chosen)._implied()
        return cls._checked(defaults | implied, chosen)

    @classmethod
    def _checked(cls, defaults: dict[str, Any], chosen: dict[str, Any]) -> Self:
        try:
            result = cls(**defaults | chosen)
        except ValidationError as error:
            faults: dict[object, str] = {}
            for fault in error.errors():
                name, cause = fault["loc"][0], fault["msg"].removeprefix("Value error, ").rstrip(".")
                faults.setdefault(name, f"{name}={fault['input']!r}: {cause}.")
            raise InputError(" ".join(faults.values())) from None
        result._chosen = {name: getattr(result, name) for name in chosen}
        return result

    def _implied(self) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        raise NotImplementedError

    def but(self, **changes: Any) -> Self:
        """These settings with some changed. What was left to the profile follows the change."""
        changed = self.of(**self._chosen | changes)
        changed._run, changed._pass = None if "retrain" in changes else self._run, self._pass
        return changed

    def is_chosen(self, name: str) -> bool:
        """Whether a setting was given, and not left to the profile."""
        return name in self._chosen

    def pick(self, *names: str) -> dict[str, Any]:
        """Some settings as plain values."""
        return self.model_dump(mode="json", include=set(names))


def _affects(kind: type[Common]) -> dict[str, Affects]:
    return {name: item for name, field in kind.model_fields.items() for item in field.metadata if type(item) is Affects}


def affecting(s: Common, stages: Collection[str], used: Collection[str]) -> dict[str, Any]:
    """The settings that can change the outcome of some stages. `used` names the optional ones that are in use."""
    found = _affects(type(s))
    return s.pick(
        *(name for name in found if found[name].stage in stages and (name in used or not found[name].optional))
    )


def of_an_experiment(kind: type[Common]) -> set[str]:
    """The settings that any notebook that trains can take."""
    indirect = {"dataset", "setup", "start_from", "pretraining"} & set(kind.model_fields)
    return {*Common.model_fields, *indirect, *(name for name, affects in _affects(kind).items() if affects.stage)}


Kind = TypeVar("Kind", bound=Common)


def with_defaults(s: Kind, defaults: dict[str, Any]) -> Kind:
    """Settings with other defaults for what was not chosen. `but` would forget them, so use `model_copy` on these."""
    filled = s.but(**{name: value for name, value in defaults.items() if not s.is_chosen(name)})
    filled._chosen = s._chosen
    return filled


def unused(s: Common, used: Collection[str]) -> list[str]:
    """The settings that the user changed from their defaults, though the run does not use them."""
    names = [name for name, affects in _affects(type(s)).items() if affects.stage and name not in used]
    if not any(map(s.is_chosen, names)):
        return []
    usual = s.of(**{name: value for name, value in s._chosen.items() if name not in names})
    return [name for name in names if s.is_chosen(name) and getattr(s, name) != getattr(usual, name)]


def tell(s: Common, text: str) -> None:
    """A notice about some settings."""
    if s._pass:
        _tell_once(s._pass, text)
    else:
        notice(text)


@cache
def _tell_once(scope: str, text: str) -> None:
    notice(text)


def tell_unused(s: Common, subject: str, names: Sequence[str]) -> None:
    if names:
        tell(s, f"Not used by {subject}, and so without effect: {', '.join(names)}.")


def in_one_run(s: Kind, run: str | None = None) -> Kind:
    """Settings under which `retrain` redoes each stage once, however many seeds, heads or cells need it."""
    if not s.retrain or s._run:
        return s
    s = s.model_copy()
    s._run = run or uuid.uuid4().hex
    return s


def in_one_pass(s: Kind) -> Kind:
    """Settings under which no notice is repeated, however many seeds or cells they serve."""
    s = s.model_copy()
    s._pass = s._pass or uuid.uuid4().hex
    return s


def retraining(s: Common) -> str | None:
    """The name of the run that trains again, or None where stored stages will do."""
    return in_one_run(s)._run
