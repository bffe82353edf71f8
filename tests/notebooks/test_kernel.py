"""A notebook in a live kernel, where cells run again after edits and mistakes."""

import re

import nbformat
import numpy as np
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

import fslib
from fslib.bench import runner

FIRST, SETUP = [cell.source for cell in nbformat.read(*runner.find(["02"]), 4).cells if cell.cell_type == "code"][:2]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FSLIB_HOME", "IPYTHONDIR"):
            patch.setenv(name, str(folder / name))
        manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        manager.start_kernel(cwd=folder)
    client = manager.blocking_client()
    client.wait_for_ready()

    def run(*cells):
        """All that the cells show. As Run All may, it goes on after an error."""
        shown = []

        def collect(message):
            shown.extend([message["content"].get("text", ""), *message["content"].get("traceback", [])])

        for cell in cells:
            client.execute_interactive(cell, output_hook=collect, stop_on_error=False, timeout=120)
        return "".join(shown)

    yield run
    client.stop_channels()  # or collecting its open sockets may hang a later test
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("mistake", ["n_shot = five", "n_shot = 5 5", 'n_shot = "five"'])
def test_nothing_runs_on_stale_settings(kernel, mistake):
    assert "shots: 2" in kernel(f"{FIRST}\nn_shot = 2", SETUP, "print('shots:', s.n_shot)")
    kernel(f"{FIRST}\n{mistake}", SETUP)
    assert kernel("print('shots:', s.n_shot)").startswith("InputError: The parameters have changed")


def test_nothing_runs_between_the_parameters_and_the_setup(kernel):
    kernel(FIRST, SETUP, f"{FIRST}\nn_shot = 2")
    assert kernel("print(s.n_shot)").startswith("InputError: The parameters have changed")
    assert kernel(SETUP, "print(s.n_shot)").endswith("\n2\n")


def test_a_variable_further_down_is_no_setting(kernel):
    kernel(FIRST, SETUP, "episodes, n_shot = 7, 3")
    for cells in ([SETUP], [FIRST, SETUP]):
        shown = kernel(*cells, "print(s.episodes, s.n_shot)")
        assert shown.endswith("\n300 1\n") and "episodes=7 is not in the parameters cell" in shown
    kernel("del episodes")


def test_any_assignment_in_the_parameters_cell_counts_each_time_that_it_runs(kernel):
    cell = f"{FIRST}\nn_way, n_shot = 3, 2\nif profile == 'demo':\n    seeds = 4"
    for _ in range(2):
        assert kernel(cell, SETUP, "profile == 'demo';", "print(s.n_way, s.n_shot, s.seeds)").endswith("\n3 2 4\n")


def test_what_the_setup_cell_imports_first_is_no_parameter(run_cells):
    imports = "from string import digits\nfrom pathlib import Path\nimport platform\n"
    text = run_cells("00", edit={"import platform\n": imports, "notebook.flow_charts": "len"}, colour="red").text
    assert re.findall("no parameter '(.*)'", text) == ["colour"]


def test_a_numpy_value_above_the_profile_is_a_setting():
    assert fslib.notebook_settings({"n_shot": np.int64(2), "profile": "demo"}).n_shot == 2


def test_a_bar_stays_off_standard_error_which_jupyterlab_shows_in_red(kernel):
    assert kernel("import sys, fslib.bench.progress as p; print(p.progress([], 'x').fp == sys.stdout)") == "True\n"


@pytest.mark.parametrize("line", ["head_steps = 2", "head_steps = -1"])
def test_a_deleted_line_gives_the_default_again(kernel, line):
    assert "head_steps=" in kernel(f"{FIRST}\n{line}", SETUP)
    assert kernel(FIRST, SETUP, "print(s.head_steps)").endswith(f"\n{fslib.settings().head_steps}\n")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("shot = 5", "Did you mean 'n_shot'"),
        ("num_layers = 2", "Did you mean 'layers'"),
        ("N_SHOT = 5", "Did you mean 'n_shot'"),
        ("lr = 0.1", 'options = {"lr"'),
        ("max_layers = 2", "no parameter 'max_layers'"),
    ],
)
def test_hints_name_what_this_notebook_uses(kernel, line, hint):
    assert hint in kernel(f"{FIRST}\n{line}", SETUP)


def test_an_interrupt_and_a_warning_are_one_line_each(kernel):
    kernel(FIRST, SETUP)
    assert kernel("import warnings; warnings.warn('Careful.')") == "Warning: Careful.\n"
    shown = kernel("import signal; signal.raise_signal(signal.SIGINT)")
    assert shown == "Interrupted. Run the cell again, and a stored training resumes."


def test_wrote_to_names_no_file_of_another_notebook(kernel):
    kernel(FIRST, SETUP, "import pathlib; pathlib.Path(s.out).mkdir(parents=True, exist_ok=True)")
    other = "import subprocess, sys; subprocess.run([sys.executable, '-c', f'open(r\"{s.out}/other.md\", \"w\")'])"
    assert kernel(f"{other};", "notebook.written(s)") == "This notebook wrote no results.\n"
