"""How a setting is declared, how a profile gives it a default, and the notices about settings."""

import re
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fslib.bench.progress import notice
from fslib.errors import InputError, unknown


def setting(default: Any, meaning: str, stage: str | None = None, optional: bool = False, **limits: Any) -> Any:
    """Declare a setting, with the first `stage` that it can change. An `optional` one counts only where it is used."""
    return Field(default, description=meaning, json_schema_extra={"stage": stage, "optional": optional}, **limits)


def unknown_name(kind: str, name: str, known: Collection[str]) -> InputError:
    nearest = " or ".join(map(repr, get_close_matches(name.lower(), known, cutoff=0.5)))
    hint = f" Did you mean {nearest}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} All are listed under Settings in docs/reference.md.")


def _as_list(value: object) -> object:
    """`-p shots 1,5` and `-p shots 5` both mean a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int | Path) else value


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError("Choices: auto, cpu, mps, cuda, or one card such as cuda:1")
    return name


Listed = BeforeValidator(_as_list)
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]


class Validated(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            faults = {f["loc"][0]: f"{f['input']!r}: {f['msg'].replace('Value error, ', '')}" for f in error.errors()}
            raise InputError(" ".join(f"{name}={fault.rstrip('.')}." for name, fault in faults.items())) from None


@dataclass
class Notices:
    """What the experiments of one notebook, or the seeds of one experiment, have in common."""

    in_notebook: bool = False
    told: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    unused: set[str] = field(default_factory=set)


class Common(Validated):
    """The settings of both papers' experiments."""

    profile: str = setting("paper", "the set of defaults: demo, laptop, gpu or paper")
    out: Text = setting("runs/paper", "the folder for results", min_length=1)
    device: Annotated[str, AfterValidator(_device)] = setting("auto", "auto takes CUDA, then MPS, then the CPU")
    precision: Literal["auto", "float32"] = setting("auto", "auto uses bf16 where the hardware has it", "network")
    retrain: bool = setting(False, "train again what the store holds")
    split: Literal["val", "test"] = setting("test", "test, or val while you explore", "scores")
    seed: int = setting(0, "the first seed", "head", ge=0, lt=2**32)
    seeds: int = setting(3, "how many seeds", ge=1)
    labels: Text | None = setting(None, "the one label table of a folder to read; the word none ignores all")
    label_column: Text | None = setting(None, "that table's column of classes")
    path_column: Text | None = setting(None, "that table's column of images")
    skip_unreadable: bool = setting(False, "leave out a folder's damaged images, and name them")

    PROFILES: ClassVar[dict[str, dict[str, Any]]]
    _chosen: dict[str, Any] = {}
    _run: str | None = None  # see `in_one_run`
    _notices: Notices | None = None  # see `in_one_pass`

    def __init__(self, profile: str = "paper", **changes: Any) -> None:
        if str(profile) not in self.PROFILES:
            raise unknown("profile", str(profile), self.PROFILES)
        for name in changes.keys() - type(self).model_fields:
            raise unknown_name("setting", name, type(self).model_fields)
        chosen = {"profile": profile} | {name: value for name, value in changes.items() if value is not None}
        defaults = {"out": f"runs/{profile}"} | self.PROFILES[profile]
        super().__init__(**defaults | chosen)  # `_implied` reads validated values
        super().__init__(**defaults | self._implied(chosen) | chosen)
        self._chosen = {name: getattr(self, name) for name in chosen}

    def _implied(self, chosen: Collection[str]) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        raise NotImplementedError

    @classmethod
    def of(cls, profile: str, **changes: Any) -> Self:
        """A profile's defaults with some changed, validated. A value of None changes nothing."""
        return cls(profile=profile, **changes)

    def but(self, **changes: Any) -> Self:
        """These settings with some changed. What was left to the profile follows the change. None changes nothing."""
        changes = {name: value for name, value in changes.items() if value is not None}
        changed = self.of(**self._chosen | changes)
        changed._run, changed._notices = None if "retrain" in changes else self._run, self._notices
        return changed

    def is_chosen(self, name: str) -> bool:
        """Whether a setting was given, and not left to the profile."""
        return name in self._chosen

    def pick(self, *names: str) -> dict[str, Any]:
        """Some settings as plain values."""
        return self.model_dump(mode="json", include=set(names))


Kind = TypeVar("Kind", bound=Common)


def _staged(s: Common) -> dict[str, Any]:
    declared: dict[str, Any] = {name: each.json_schema_extra for name, each in type(s).model_fields.items()}
    return {name: each for name, each in declared.items() if each["stage"]}


def affecting(s: Common, stages: Collection[str], used: Collection[str]) -> dict[str, Any]:
    """The settings that can change the outcome of some stages. `used` names the optional ones that are in use."""
    in_use = {name: each["stage"] for name, each in _staged(s).items() if name in used or not each["optional"]}
    return s.pick(*(name for name, stage in in_use.items() if stage in stages))


def with_defaults(s: Kind, defaults: dict[str, Any]) -> Kind:
    """Settings with other defaults for what was not chosen. `but` would forget them, so use `model_copy` on these."""
    filled = s.but(**{name: value for name, value in defaults.items() if not s.is_chosen(name)})
    filled._chosen = s._chosen
    return filled


def unused(s: Common, used: Collection[str]) -> list[str]:
    """The settings that the user changed from their defaults, though the run does not use them."""
    names = [name for name in _staged(s) if s.is_chosen(name) and name not in used]
    usual = s.of(**{name: value for name, value in s._chosen.items() if name not in names})
    return [name for name in names if getattr(s, name) != getattr(usual, name)]


def tell(s: Common, text: str) -> None:
    """A notice about some settings, which is not repeated within one pass."""
    told = s._notices.told if s._notices else set()
    if text not in told:
        told.add(text)
        notice(text)


def tell_unused(s: Common, subject: str, names: Sequence[str]) -> None:
    """Name what an experiment doesn't use. A notebook takes note instead, since its next experiment may use it."""
    if s._notices and s._notices.in_notebook:
        s._notices.used |= {*s._chosen, *(f"the option {name}" for name in getattr(s, "options", ()))} - set(names)
        s._notices.unused |= set(names)
    elif names:
        tell(s, f"Not used by {subject}, and so without effect: {', '.join(names)}.")


def tell_never_used(s: Common) -> None:
    for name in sorted(s._notices.unused - s._notices.used if s._notices else ()):
        tell(s, f"No experiment of this notebook uses {name}, so it has no effect.")


def in_one_pass(s: Kind, in_notebook: bool = False) -> Kind:
    """Settings under which no notice is repeated, however many seeds or cells they serve."""
    s = s.model_copy()
    s._notices = s._notices or Notices(in_notebook)
    return s


def in_one_run(s: Kind, run: str | None = None) -> Kind:
    """Settings under which `retrain` redoes each stage once, however many seeds, heads or cells need it."""
    if s.retrain and not s._run:
        s = s.model_copy()
        s._run = run or uuid.uuid4().hex
    return s


def retraining(s: Common) -> str | None:
    """The name of the run that trains again, or None where stored stages will do."""
    return in_one_run(s)._run
