"""The `fslib` command, from Python: `main(["run", "02"])`."""

from fslib.bench.cli import main as main
