"""The review page, as a user works on it."""

import csv
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from fslib.bench import cli
from fslib.photos import models, review

pytestmark = pytest.mark.filterwarnings("ignore:No known word")
AWKWARD = '=</script><b>"elk", $x'


@pytest.fixture
def folder(tmp_path, write_classes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "examples", ["ant", "bear"], 2, signal=0.3)
    write_classes(tmp_path / "my photos", ["ant", "bear"], 35, signal=0.3, seed=1)
    Path("my photos/ant/0.png").rename("my photos/ant/<i>'0\",.png")
    return tmp_path


def write(*words, query="my photos"):
    assert cli.main([*words, "--query", query, "--review", "review.html", "--model", "conv4"]) == 0


def opened(browser, width):
    page = browser.new_context(viewport={"width": width, "height": 800}, offline=True).new_page()
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.goto(Path("review.html").resolve().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def saved(page):
    """Save as the page says, and run the command that it shows."""
    with page.expect_download() as download:
        page.get_by_role("button", name="Save CSV").click()
    download.value.save_as(download.value.suggested_filename)
    with Path(download.value.suggested_filename).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert cli.main(shlex.split(page.inner_text("#command"))[1:]) == 0
    return rows


def test_corrections_survive_a_reload_and_the_next_run(browser, folder, monkeypatch):
    command = "predict --support examples --query 'my photos' --out labels.csv --review review.html --model conv4"
    assert cli.main(shlex.split(command)) == 0
    monkeypatch.setattr(models.TrainedModel, "encode", lambda *_: pytest.fail("a photo was encoded twice"))
    first = pd.read_csv("labels.csv").sort_values("probability", kind="stable")
    page, (paths, labels) = opened(browser, 1280), (list(first[name]) for name in ("path", "label"))
    cards, other = page.locator("main figure"), {"ant": "bear", "bear": "ant"}
    assert [f"my photos/{name}" for name in page.locator("main .name").all_inner_texts()] == paths[:60]

    page.keyboard.press("Enter")
    page.keyboard.press("2" if labels[1] == "ant" else "1")
    page.keyboard.press("1")
    page.keyboard.press("u")
    cards.nth(3).locator("select").select_option(label=other[labels[3]])
    cards.nth(5).locator("img").click()
    cards.nth(7).locator("img").click(modifiers=["Shift"])
    page.keyboard.press("c")
    page.keyboard.type(AWKWARD + "\n")
    page.get_by_role("button", name="Next").first.click()
    cards.nth(0).get_by_role("button", name="Confirm").click()
    page.reload()
    assert "7 of 70 checked" in page.inner_text("#status") and not page.locator("main b, main i").count()

    expected = {0: labels[0], 1: other[labels[1]], 3: other[labels[3]], 60: labels[60]}
    expected |= dict.fromkeys([5, 6, 7], f"'{AWKWARD}")
    assert len(saved(page)) == 7
    second = pd.read_csv("labels.csv").set_index("path")
    for number, label in expected.items():
        assert second.loc[paths[number]].tolist()[:2] == [label, 1]

    page.reload()  # the second round adds to the first
    page.keyboard.press("Enter")
    assert "8 of 70 checked" in page.inner_text("#status") and len(saved(page)) == 1
    assert pd.read_csv("labels.csv").set_index("path").loc[paths[3]].tolist()[:2] == [expected[3], 1]
    assert len(list(Path().glob("corrections-*.csv"))) == 2 and not list(Path().glob("*edited*"))


def test_suggested_photos_are_labelled_on_a_phone(browser, folder):
    write("suggest", "--count", "4")
    page = opened(browser, 360)
    assert page.evaluate("[...document.images].every(image => image.alt && image.naturalWidth)")
    page.get_by_role("button", name="Select page").click()
    page.get_by_placeholder("Type a class").fill("bear")
    page.get_by_role("button", name="Label selected").click()
    page.locator("main select").first.select_option(label="New class…")
    page.keyboard.type("ant\n")
    assert [row["label"] for row in saved(page)] == ["ant", "bear", "bear", "bear"]
    assert len(pd.read_csv("labels.csv")) == 70


def test_a_page_holds_the_least_certain_of_too_many_photos(browser, folder, monkeypatch):
    monkeypatch.setattr(review, "MOST_PHOTOS", 5)
    write("predict", "--support", "examples")
    assert "The 5 least certain of 70 photos" in opened(browser, 800).inner_text("h1")


def test_work_belongs_to_these_photos_and_classes_and_can_be_cleared(browser, folder, write_classes):
    def checked():
        page.reload()
        return int(page.inner_text("#status").split()[0])

    write("predict", "--support", str(folder / "examples"), query=str(folder / "my photos"))
    assert folder.name not in Path("review.html").read_text(encoding="utf-8")
    page = opened(browser, 1280)
    page.get_by_placeholder("Type a class").fill("bear")
    page.get_by_role("button", name="Label selected").click()
    assert page.inner_text("#status") == "Select some photos first." and checked() == 0
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    first, commands = page.inner_text("main .name"), {page.inner_text("#command").split()[-1]}

    write_classes(folder / "colours", ["red", "blue"], 1)
    write("predict", "--support", "colours")
    assert checked() == 0
    write("suggest", "--support", "examples", "--count", "2")
    page.reload()
    assert page.inner_text("#command").split()[-1] not in commands  # its file has another name
    shutil.copy("colours/red/0.png", Path("my photos", first))
    write("predict", "--support", "examples")
    assert checked() == 1
    page.get_by_role("button", name="Clear my work").click()
    assert checked() == 0


def test_a_sandboxed_page_says_how_to_open_it_and_claims_no_file(browser, folder, monkeypatch):
    monkeypatch.setattr(review, "sys", type("Windows", (), {"platform": "win32"}))
    write("predict", "--support", "examples")
    page = opened(browser, 1280)
    assert not page.locator("#elsewhere").is_visible() and '--query "my photos"' in page.inner_text("#command")
    for permissions in ("", "allow-scripts"):  # as JupyterLab shows a page before and after "Trust HTML"
        page.set_content(f'<iframe sandbox="{permissions}" width="1200" height="700"></iframe>')
        text = Path("review.html").read_text(encoding="utf-8")
        page.evaluate("text => document.querySelector('iframe').srcdoc = text", text)
        frame = page.frame_locator("iframe")
        expect(frame.get_by_text("Open the file directly in a browser")).to_be_visible()
    frame.get_by_role("button", name="Confirm", exact=True).first.click()
    frame.get_by_role("button", name="Save CSV").click()
    assert frame.locator("#status").inner_text().startswith("Nothing was saved")
    assert frame.locator("#csv").inner_text().count("sha256:") == 1
