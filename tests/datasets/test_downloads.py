"""Downloads, from a server of the test's own on loopback."""

import hashlib
import json
import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from fslib import InputError, prepare
from fslib.bench.datasets import known
from fslib.bench.datasets.classes import benchmarks

VALIDATION = "mini-imagenet-cache-validation.pkl"


@pytest.fixture
def server(tmp_path, monkeypatch):
    (folder := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    address, entries = f"http://127.0.0.1:{server.server_port}", []
    for name, split in zip(known.MINI_FILES, ("train", "val", "test"), strict=True):
        ids = benchmarks().query("dataset == 'mini-imagenet' and split == @split")["id"]
        images = np.full((len(ids), 16, 16, 3), len(split), np.uint8)
        content = pickle.dumps({"image_data": images, "class_dict": {id_: [row] for row, id_ in enumerate(ids)}})
        (folder / name).write_bytes(content)
        checksum = f"md5:{hashlib.md5(content).hexdigest()}"
        entries.append({"key": name, "checksum": checksum, "links": {"self": f"{address}/{name}"}})
    (folder / "record.json").write_text(json.dumps({"files": entries}))
    monkeypatch.setattr(known, "ZENODO_RECORD", f"{address}/record.json")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_known_set_is_downloaded_once(server, tmp_path, capsys):
    data = prepare("mini-imagenet")
    assert data.images.shape == (100, 84, 84, 3) and set(data.images[data.rows("val")].flat) == {3}
    assert "100%" in capsys.readouterr().err
    (tmp_path / "served" / "record.json").unlink()
    assert prepare("mini-imagenet").digest == data.digest


def test_a_wrong_download_is_not_kept(server, tmp_path, home):
    (tmp_path / "served" / VALIDATION).write_bytes(b"<html>quota")
    with pytest.raises(InputError, match=f"(?s){VALIDATION}.*does not match.*by hand goes into .*downloads"):
        prepare("mini-imagenet")
    assert [path.name for path in home.glob("downloads/*/*")] == ["mini-imagenet-cache-train.pkl"]


def test_no_network_says_where_a_copy_goes(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="(?s)Can't download.*by hand goes into .*mini-imagenet"):
        prepare("mini-imagenet")


def test_zenodos_other_reply_and_its_ban_on_the_default_agent(server, tmp_path, monkeypatch):
    record = tmp_path / "served" / "record.json"
    entries = [
        {"filename": entry["key"], "checksum": entry["checksum"][4:], "links": {"download": entry["links"]["self"]}}
        for entry in json.loads(record.read_text())["files"]
    ]
    record.write_text(json.dumps({"files": entries}))
    agents = []
    monkeypatch.setattr(
        SimpleHTTPRequestHandler, "log_request", lambda self, *_: agents.append(self.headers["User-Agent"])
    )
    assert len(prepare("mini-imagenet").labels) == 100 and agents == ["fslib"] * 6
