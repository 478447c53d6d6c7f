"""The package's shape, and its demo."""

import ast
import subprocess
import sys
from importlib import resources
from importlib.util import resolve_name
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
import tifffile
from skimage.filters import threshold_otsu
from typer.testing import CliRunner

from napari_vbseg.cli import app

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "backend",
    "operators",
    "phantoms",
    "models",
    "inference",
    "estimate",
    "methods",
    "files",
    "tiling",
    "measure",
    "api",
    "workflow",
    "plugin",
    "cli",
]
SOURCE = ROOT / "src" / "napari_vbseg"
VIEWER_PACKAGES = {"napari", "magicgui", "qtpy", "superqt", "pyqtgraph"}


def imports_of(path):
    package = ".".join(path.relative_to(ROOT / "src").parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    paths = [*SOURCE.glob(f"{layer}.py"), *SOURCE.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        for top, *rest in imports_of(path):
            assert layer == "plugin" or top not in VIEWER_PACKAGES, path
            assert layer == "backend" or top != "numba", path
            if top == "napari_vbseg" and rest[0] != "__version__":
                assert LAYERS.index(rest[0]) <= LAYERS.index(layer), path


def test_every_module_is_in_a_layer():
    assert {
        path.relative_to(SOURCE).parts[0].removesuffix(".py") for path in SOURCE.rglob("*.py")
    } == {*LAYERS, "__init__"}


@pytest.mark.parametrize("layer", ["tiling", "workflow"])
def test_tiles_and_recipes_know_no_particular_solver(layer):
    for path in (SOURCE / layer).glob("*.py"):
        for name in imports_of(path):
            assert not {"segmentation", "deconvolution", "poisson", "unmixing"} & set(name), path
            assert not {"SegmentOptions", "DeconvolveOptions", "PoissonOptions"} & set(name), path


def test_the_package_and_its_command_load_no_viewer():
    code = "import sys, napari_vbseg.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not (VIEWER_PACKAGES | {"dask"}) & set(loaded.stdout.split())


def test_the_installed_manifest_is_the_top_level_one():
    installed = resources.files("napari_vbseg_manifest") / "napari.yaml"
    assert installed.read_bytes() == (ROOT / "napari.yaml").read_bytes()


def test_without_a_display_the_demo_writes_files_and_overwrites_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_vbseg.cli.demo.why_no_viewer", lambda: "there is no display")
    for folder in ("vbseg-demo", "vbseg-demo-2"):
        assert folder in CliRunner().invoke(app, ["demo"]).output
        labels, image = (
            tifffile.imread(tmp_path / folder / f"demo_{name}.ome.tif")
            for name in ("labels", "input")
        )
        assert np.mean((labels == 2) != (image > threshold_otsu(image))) < 0.03
        assert imageio.imread(tmp_path / folder / "demo.png").shape == (210, 3 * 535, 3)
    assert CliRunner().invoke(app, ["demo", "-o", "vbseg-demo"]).exit_code == 2


def test_the_warm_up_leaves_a_first_run_nothing_to_compile():
    script = """
import numpy as np, numba.core.event, skimage.data, napari_vbseg as vb
from napari_vbseg.plugin.warm_up import warm_up
warm_up().join()
with numba.core.event.install_recorder("numba:compiler_lock") as loads:
    vb.segment(np.pad(np.ones((20, 20)), 10) + np.random.default_rng(0).normal(0, 0.1, (40, 40)))
    vb.measure_objects(vb.segment(skimage.data.coins()[80:240, :160]))
    vb.denoise_poisson(skimage.data.coins()[:64, :64] // 16)
assert not loads.buffer
"""
    subprocess.run([sys.executable, "-c", script], check=True)
