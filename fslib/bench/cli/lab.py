"""`fslib lab`."""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fslib.bench.shipped import SHIPPED

COPIED = (
    *("README.md", "CHANGELOG.md", "notebooks/*.ipynb", "notebooks/studies/*", "docs/*.md"),
    *("data/README.md", "data/backbones/*", "figures/**/*.*"),
)
LEDGER = ".fslib-copies.json"  # the digest of each file as it was copied, which tells an edited one
DOCS_AS_PAGES = {"@jupyterlab/docmanager-extension:plugin": {"defaultViewers": {"markdown": "Markdown Preview"}}}


def declare(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("lab", help="open the notebooks in JupyterLab; other flags go to JupyterLab")
    command.add_argument("folder", nargs="?", metavar="DIR", help="default: here if the notebooks are, else fslib-lab")
    command.set_defaults(action=lab, passed_on=[])


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def copy_workspace(folder: Path) -> list[str]:
    """Copy the notebooks and what they show into a folder. Returns the files that were left as the user has them."""
    ledger = json.loads((folder / LEDGER).read_bytes()) if (folder / LEDGER).exists() else {}
    edited = []
    for source in sorted(path for pattern in COPIED for path in SHIPPED.glob(pattern) if path.is_file()):
        name = source.relative_to(SHIPPED).as_posix()
        target = folder / name
        if target.exists() and _digest(target) not in (ledger.get(name), _digest(source)):
            edited.append(name)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        ledger[name] = _digest(source)
    (folder / LEDGER).write_text(json.dumps(ledger, indent=1), encoding="utf-8")
    return edited


def lab(arguments: argparse.Namespace) -> None:
    usual = "." if Path("notebooks/00_overview.ipynb").exists() else "fslib-lab"
    folder = Path(arguments.folder or usual).expanduser().resolve()
    is_checkout = (folder / "fslib" / "__init__.py").exists()
    if not is_checkout and (edited := copy_workspace(folder)):
        print(f"Kept your own {', '.join(edited)}. Delete a file to get the shipped one.", file=sys.stderr)
    print(f"The working folder is {folder}. Run `fslib` there to share its results.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as settings:
        Path(settings, "overrides.json").write_text(json.dumps(DOCS_AS_PAGES), encoding="utf-8")
        flags = ["--LabApp.default_url=/lab/tree/notebooks/00_overview.ipynb", f"--LabApp.app_settings_dir={settings}"]
        command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}", *flags, *arguments.passed_on]
        if subprocess.run(command, cwd=folder).returncode > 0:
            raise OSError("JupyterLab ended with an error.")
