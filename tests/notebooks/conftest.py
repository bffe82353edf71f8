import os
import shutil
from types import SimpleNamespace

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from fslib.bench import runner

QUIET = [
    "--disable-background-networking",
    "--disable-quic",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def run_cells(tmp_path, monkeypatch, capsys):
    """Runs a notebook's cells in this process, as JupyterLab would in a kernel. Gives its variables and its text.

    `edit` maps text in the cells to its replacement. Pictures are drawn, but not rendered, which is slow.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fslib.bench.report.pictures.as_image", lambda figure, title: None)

    def run(number, variables=None, edit=None, **parameters):
        variables = variables or {"__name__": "__main__"}
        for cell in nbformat.read(*runner.find([number]), 4).cells:
            if cell.cell_type == "code":
                for old, new in (edit or {}).items():
                    cell.source = cell.source.replace(old, new)
                exec(cell.source, variables)
                variables |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
        printed = capsys.readouterr()
        return SimpleNamespace(variables=variables, text=printed.out + printed.err)

    return run


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, or the one that FSLIB_BROWSER names."""
    program = os.environ.get("FSLIB_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)
