"""Write the tables of settings in reference.md from their declarations.

python docs/build_settings.py
"""

import re
from pathlib import Path

import fslib
from fslib.bench import semi
from fslib.bench.config import Common

REFERENCE = Path(__file__).with_name("reference.md")


def shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return "not set" if value in (None, {}) else str(value).lower()


def table(kind: type[Common], names: list[str]) -> str:
    profiles = [kind.of(profile) for profile in kind.PROFILES]
    lines = [
        f"| setting | meaning | {' | '.join(f'`{name}`' for name in kind.PROFILES)} |",
        "|---" * (2 + len(profiles)) + "|",
    ]
    for name in names:
        *others, paper = (shown(getattr(s, name)) for s in profiles)
        values = ["-" if value == paper else value for value in others] + [paper]
        lines.append(f"| `{name}` | {kind.model_fields[name].description} | {' | '.join(values)} |")
    return "\n".join(lines) + "\n"


def renewed(text: str) -> str:
    few_shot = [name for name in fslib.Settings.model_fields if name != "profile"]
    semi_supervised = [name for name in semi.Settings.model_fields if name not in Common.model_fields]
    tables = iter([table(fslib.Settings, few_shot), table(semi.Settings, semi_supervised)])
    return re.sub(r"^\| setting \| meaning .*\n(\|.*\n)*", lambda _: next(tables), text, flags=re.MULTILINE)


if __name__ == "__main__":
    REFERENCE.write_text(renewed(REFERENCE.read_text(encoding="utf-8")), encoding="utf-8")
