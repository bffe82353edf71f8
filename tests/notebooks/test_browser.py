"""Whole runs, and what they look like in a real browser."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import psutil
from playwright.sync_api import expect

from fslib.bench import cli, report, runner, store
from fslib.bench.cli import lab


@contextmanager
def offline(browser, path, width):
    """A page that may fetch its own file alone."""
    page, requests = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    yield page
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.alt && image.naturalWidth)")


def test_every_notebook_runs_into_a_report_that_reads_offline(tmp_path, home, flags, request, capsys):
    out = tmp_path / "out {1}"
    changes = flags(
        methods="tpn,hybrid+", shots=1, max_layers=1, paper_shots=1, steps=8, long_steps=10, label_counts=16
    )
    assert cli.main(["run", "--out", str(out), *changes]) == 0
    assert [path.name for path in sorted((out / "notebooks").iterdir())] == [path.name for path in runner.find([])]
    table = pd.read_csv(out / "results.csv")
    assert set(table["experiment"]) == {*report.tables.SUBJECTS, "incremental", "unlabelled", "one-query"}
    assert set(table["recipe"]) >= {"fast", "paper"} and set(table["method"]) > {"tpn", "hybrid+", "Voting"}
    assert table.query("dataset == 'animals' and n_labels.isna()")["accuracy"].median() > 60
    assert all((out / f"{name}-animals.png").exists() for name in [*report.ARRAY_FIGURES, "comparison", "layers"])

    capsys.readouterr()
    assert cli.main(["run", "--out", str(out), *changes, "--dry-run"]) == 0  # it knows all that they trained
    lines = re.findall(r" train (.*?) +(\d+) +(\d+) *\d* *$", capsys.readouterr().out, re.MULTILINE)
    records = [store.record(path) for kind in ("networks", "heads") for path in home.glob(f"{kind}/*/")]
    assert sum(int(stored) + int(to_do) for _, stored, to_do in lines) == sum(bool(x["history"]) for x in records)
    assert not any(int(to_do) for _, _, to_do in lines)

    browser = request.getfixturevalue("browser")
    for width in (1280, 390):
        with offline(browser, out / "report.html", width) as page:
            text = page.inner_text("main")
            assert text.count("The claims, judged on the committed results") == 1 and "Settings: " in text
            assert text.index("Table 1. Accuracy on mini-ImageNet") < text.index("no verdict on the papers")
            assert page.locator(".tally li").last.bounding_box()["y"] < 780
            assert page.get_by_role("link", name="the method page").first.get_attribute("href") == "#docs-method"
            lessons = " ".join(page.locator("section[id^='0']").all_inner_texts())
            assert page.locator("math").count() > 40 and not re.findall(r"\$|\\[a-z]+|-0\.00\b", lessons)
            assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")


@contextmanager
def jupyterlab(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=test"]
    flags += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    flags += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    server = psutil.Popen([sys.executable, "-m", "fslib", "lab", folder, *flags], stderr=subprocess.PIPE, text=True)
    try:
        assert any("is running at" in line for line in server.stderr)
        yield f"http://127.0.0.1:{port}/?token=test"
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


def test_jupyterlab_runs_a_notebook_and_opens_the_docs(browser, tmp_path, monkeypatch):
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    with jupyterlab(tmp_path / "lab") as address:
        page = browser.new_page(viewport={"width": 1280, "height": 3000})
        page.goto(address)
        expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible(timeout=120_000)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        expect(page.get_by_text("This notebook wrote no results.")).to_be_visible(timeout=120_000)
        assert f"Results go to {tmp_path / 'lab' / 'runs' / 'demo'}" in page.inner_text(".jp-Notebook")

        page.locator(".jp-CodeCell .cm-content").first.fill("profile = laptop")  # with no quotes
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        expect(page.get_by_text("name 'laptop' is not defined").first).to_be_visible(timeout=60_000)
        expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible(timeout=60_000)
        assert "Results go to" not in page.inner_text(".jp-Notebook")

        page.get_by_role("link", name="setting", exact=True).click()
        expect(page.locator(".jp-MarkdownViewer h1")).to_contain_text("Reference", timeout=30_000)


def test_a_photo_is_corrected_in_notebook_08(browser, tmp_path, write_classes, monkeypatch):
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    lab.copy_workspace(folder := tmp_path / "lab")
    write_classes(folder / "examples", ["ant", "bear"], 2, signal=0.3)
    write_classes(folder / "photos", ["ant", "bear"], 10, signal=0.3, seed=1)
    path = next(folder.glob("notebooks/08*"))
    text = path.read_text(encoding="utf-8")
    for name, value in {"query": "photos", "support": "examples", "model": "conv4"}.items():
        text = text.replace(f'"{name} = None', f"\"{name} = '{value}'")
    path.write_text(text, encoding="utf-8")
    with jupyterlab(folder) as address:
        page = browser.new_page(viewport={"width": 1280, "height": 5000})
        page.goto(address.replace("/?", f"/lab/tree/notebooks/{path.name}?"))
        expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible(timeout=120_000)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        expect(page.get_by_text("Wrote to runs/demo")).to_be_visible(timeout=120_000)
        least_certain = pd.read_csv(folder / "runs/demo/predictions.csv")["probability"].idxmin()

        page.get_by_placeholder("A new class").fill("<b>elk</b>")
        page.keyboard.press("Enter")
        page.locator(".widget-dropdown select").first.select_option(label="<b>elk</b>")
        expect(page.get_by_text("✓ saved")).to_be_visible(timeout=30_000)
        page.get_by_role("button", name="Label again").click()
        expect(page.get_by_text("✓ saved")).to_be_hidden(timeout=30_000)
        table = pd.read_csv(folder / "runs/demo/predictions.csv").query("confirmed == 'yes'")
        assert table[["label", "probability"]].T.to_dict("list") == {least_certain: ["<b>elk</b>", 1]}


def test_lab_renews_its_copies_but_never_an_edited_one(tmp_path, monkeypatch):
    (shipped := tmp_path / "shipped" / "notebooks").mkdir(parents=True)
    monkeypatch.setattr(lab, "SHIPPED", shipped.parent)
    for version in ("old", "new"):
        for name in ("00.ipynb", "01.ipynb"):
            (shipped / name).write_text(version)
        kept = lab.copy_workspace(tmp_path / "lab")
        assert (tmp_path / "lab/notebooks/00.ipynb").read_text() == version
        assert (tmp_path / "lab/notebooks/01.ipynb").read_text() == ("mine" if kept else "old")
        (tmp_path / "lab/notebooks/01.ipynb").write_text("mine")
    assert kept == ["notebooks/01.ipynb"]
