"""The docs' examples run, their links lead somewhere, and their tables of settings are current."""

import re
import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from PIL import Image

import fslib
from fslib.bench import semi

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(path):
    if path.suffix == ".ipynb":
        return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    return path.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


# The recipes of data.md need files of their own, and run in datasets/test_frames.py.
@pytest.mark.parametrize("page", [x for x in PAGES if examples(x) and x.name != "data.md"], ids=lambda page: page.name)
def test_the_examples_run(page, tiny, tmp_path, monkeypatch):
    small = tiny.pick("dataset", "width", "image_size", "crop_size", "epochs", "head_steps", "episodes", "val_episodes")
    monkeypatch.setitem(fslib.Settings.PROFILES, "demo", fslib.Settings.PROFILES["demo"] | small)
    monkeypatch.setitem(semi.Settings.PROFILES["demo"], "steps", 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, image in zip("abcd", fslib.load(tiny.dataset).images[::8], strict=False):
        Image.fromarray(image).save(f"{name}.jpg")
    variables = {"__name__": "example"}
    for code in examples(page):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(code, variables)
    sys.modules.pop("my_heads", None)
    assert variables["fslib"] is fslib


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_has_the_settings_as_declared():
    text = text_of(ROOT / "docs/reference.md")
    assert runpy.run_path(str(ROOT / "docs/build_settings.py"))["renewed"](text) == text, (
        "python docs/build_settings.py"
    )
    assert all(
        f"| `{name}` |" in text for name in {*fslib.Settings.model_fields, *semi.Settings.model_fields} - {"profile"}
    )


def test_the_api_page_is_that_of_the_code():
    assert runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]() == text_of(ROOT / "docs/api.md"), (
        "python docs/build_api.py"
    )
