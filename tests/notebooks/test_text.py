"""The notebooks as documents."""

import ast
import re

import nbformat
import papermill
import pytest

from fslib.bench import runner

pytestmark = pytest.mark.parametrize("path", runner.find([]), ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def test_it_is_clean_and_its_few_parameters_parse(path):
    code = cells(path, "code")
    assert not any(cell.outputs or cell.execution_count for cell in code)
    defaults = {name: found["default"] for name, found in papermill.inspect_notebook(str(path)).items()}
    assert len(defaults) == len(code[0].source.splitlines()) <= 16
    assert defaults.pop("profile") == '"demo"' and set(defaults.values()) == {"None"}
    assert code[-1].source.endswith("notebook.written(s)")


def test_it_links_to_the_docs_and_onward(path):
    links = re.findall(r"\]\(([^)#]+)", " ".join(cell.source for cell in cells(path, "markdown")))
    assert any(link.startswith("../docs/") for link in links) and links[-1].endswith((".ipynb", "README.md"))


def test_it_uses_public_names_alone(path):
    page = (path.parents[1] / "docs/api.md").read_text(encoding="utf-8")
    modules = ("models", "notebook", "report", "semi")
    public = {*re.findall(r"^### `(\w+)`", page, re.MULTILINE), *modules}
    for node in ast.walk(ast.parse("\n".join(cell.source for cell in cells(path, "code")))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fslib"):
            assert f"`{node.module}`\n" in page and {alias.name for alias in node.names} <= public
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("fslib", *modules):
            assert node.attr in public
