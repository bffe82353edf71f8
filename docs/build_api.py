"""Write api.md from the signatures and docstrings of the public names.

python docs/build_api.py
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fslib
from fslib import augment, devices, optim
from fslib.bench.datasets.imageset import ImageSet
from fslib.bench.results import Estimate
from fslib.episodes import Episodes
from fslib.models.heads.hybrid import Trace
from fslib.models.heads.hybrid_plus import Rounds
from fslib.training.loop import Run

PAGE = Path(__file__).with_name("api.md")
OF_THE_CORE = ["Sampler", "Task", "Blueprint", "Head", "InputError"]  # the other names of `fslib` are the workbench's
SECTIONS = [
    ("The core: `fslib`", fslib, OF_THE_CORE),
    ("The core: `fslib.training`", fslib.training, fslib.training.__all__),
    ("The core: `fslib.evaluation`", fslib.evaluation, fslib.evaluation.__all__),
    ("The core: `fslib.models`", fslib.models, [*fslib.models.__all__, "accelerated"]),
    ("The core: `fslib.augment`", augment, ["augment", "resize"]),
    ("The core: `fslib.optim`", optim, ["Optimiser"]),
    ("The core: `fslib.devices`", devices, ["autocast"]),
    ("The workbench: `fslib`", fslib, sorted(set(fslib.__all__) - set(OF_THE_CORE))),
    *((f"`{module.__name__}`", module, module.__all__) for module in (fslib.report, fslib.semi, fslib.notebook)),
]
RETURNED = [Episodes, Run, Trace, Rounds, Estimate, ImageSet]  # never imported by a user
OPENING = """# Python API

`python docs/build_api.py` writes this page from the code. It has every public name, and other names may change.
The core needs torch and NumPy alone, and the workbench calls it.
[The reference](reference.md#python) and [your own methods](extending.md) have examples.

Shapes use B for episodes, S for supports, Q for queries, n for classes, N for images, D for the width of a feature
vector and W for that of a word vector.
"""


def annotation(value: Any) -> str:
    text = value if isinstance(value, str) else inspect.formatannotation(value)
    return re.sub(r"\b(\w+\.)+(?=[A-Za-z])|~", "", text)


def signature(function: Any) -> str:
    """With types by their short names, and without `self`."""
    found, words = inspect.signature(function), []
    for name, parameter in found.parameters.items():
        if name in ("self", "cls") or name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        word = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + name
        if parameter.annotation is not parameter.empty:
            word += f": {annotation(parameter.annotation)}"
        if parameter.default is not parameter.empty:
            word += f" = {getattr(parameter.default, '__name__', None) or repr(parameter.default)}"
        words.append(word)
    has_result = found.return_annotation not in (None, found.empty)
    listed = ", ".join(words)
    if len(listed) > 80:
        listed = "".join(f"\n    {word}," for word in words) + "\n"
    return f"({listed})" + (f" -> {annotation(found.return_annotation)}" if has_result else "")


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """A class's documented methods and properties. The built-in networks inherit theirs from Head and Encoder."""
    if issubclass(kind, fslib.Head | fslib.models.Encoder) and kind not in (fslib.Head, fslib.models.Encoder):
        yield from [("trace", kind.trace)] if hasattr(kind, "trace") else []
        return
    for base in kind.__mro__:
        for name in vars(base) if base.__module__.startswith("fslib") else ():
            if not name.startswith(("_", "model_")):
                member = getattr(kind, name, None)
                if (inspect.isroutine(member) or inspect.isdatadescriptor(member)) and member.__doc__:
                    yield name, member


def entry(name: str, value: Any, level: int) -> str:
    is_called = callable(value) and value not in (*RETURNED, fslib.InputError, fslib.Settings, fslib.semi.Settings)
    call = f"```text\n{name}{signature(value)}\n```\n\n" if is_called else ""
    parts = [f"{'#' * level} `{name}`\n\n{call}{inspect.cleandoc(value.__doc__)}\n"]
    if inspect.isclass(value):
        parts += [entry(f"{name}.{each}", member, level + 1) for each, member in members(value)]
    return "\n".join(parts)


def page() -> str:
    parts = [OPENING]
    for title, module, names in SECTIONS:
        values = {name: getattr(module, name) for name in names}
        parts.append(f"## {title}\n")
        parts += [entry(name, value, 3) for name, value in values.items() if not inspect.ismodule(value)]
    return "\n".join([*parts, "## What these return\n", *(entry(kind.__name__, kind, 3) for kind in RETURNED)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
