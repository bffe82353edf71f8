"""The core alone: it trains and evaluates with torch and NumPy, and touches no file."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import fslib

GUARD = """
import sys
import numpy as np
import torch
import torch._dynamo  # which torch's optimisers import, with what it depends on

OF_TORCH = {name.partition(".")[0] for name in sys.modules}


class OnlyTheCore:
    def find_spec(self, name, *_):
        is_allowed = name.partition(".")[0] in {*OF_TORCH, *sys.stdlib_module_names, "fslib"}
        if not is_allowed or name.startswith(("fslib.bench", "fslib.photos")):
            raise ImportError(f"{name} is blocked")


sys.meta_path.insert(0, OnlyTheCore())
torch.manual_seed(0)
random, labels = np.random.default_rng(0), np.arange(30).repeat(12)
patterns = random.uniform(-60, 60, (30, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
images = (128 + patterns[labels] + random.normal(0, 70, (360, 16, 16, 3))).clip(0, 255).astype(np.uint8)
names = torch.nn.functional.normalize(torch.randn(30, 10))
"""
PROGRAM = """
from fslib import Blueprint, Sampler
from fslib.evaluation import accuracies, extract, fit_whitening
from fslib.models import Conv4, Hybrid
from fslib.training import pretrain, train_end_to_end, train_head

base = labels < 20
seen = Sampler(labels, {c: str(c) for c in range(20)}).shaped(n_way=5, n_shot=1, n_query=3)
unseen = Sampler(labels, {c: str(c) for c in range(20, 30)}).shaped(n_way=5, n_shot=1, n_query=3, episodes=200)

encoder = Conv4(width=16, whitened=True)
pretrain(encoder, images[base], labels[base], epochs=5)
fit_whitening(encoder, images[base], labels[base])
vectors = extract(encoder, images)
head = Hybrid(Blueprint(names[:20], torch.stack([vectors[labels == c].mean(0) for c in range(20)])))
train_head(head, vectors, names, seen, steps=50)
print(accuracies(head, vectors, names, unseen).mean())

encoder = Conv4(width=16)
head = Hybrid(Blueprint(names[:20], torch.zeros(20, encoder.out_features)))
print(accuracies(head, extract(encoder, images), names, unseen).mean())
train_end_to_end(encoder, head, images, names, seen, steps=100, lr=1e-3)
print(accuracies(head, extract(encoder, images), names, unseen).mean())
"""


def test_both_recipes_learn_with_torch_and_numpy_alone(tmp_path):
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(Path(fslib.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", GUARD + PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    ours, untrained, papers = map(float, done.stdout.split())
    assert ours > 50 and papers > untrained + 10 and not list(tmp_path.iterdir())


def test_no_file_of_the_core_imports_anything_else():
    """Torch itself brings some libraries, which the test above can't block."""
    package, exports = Path(fslib.__file__).parent, {"__main__.py", "cli.py", "notebook.py", "report.py", "semi.py"}
    for path in (*package.glob("*.py"), *package.glob("models/**/*.py"), *package.glob("training/*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())) if path.name not in exports else ():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                assert name.partition(".")[0] in {*sys.stdlib_module_names, "torch", "numpy", "fslib"}, path
                assert "bench" not in name or path == package / "models/__init__.py", path  # the lazy `accelerated`
