"""The manual's code runs, its links lead somewhere, and it names every option."""

import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
import typer
from typer.testing import CliRunner

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
}
IMAGE = np.round(50 + 100 * phantoms.box_blur_scene(48).image).astype(np.uint16)
VOLUME = phantoms.cylinder_scene((16, 32, 32), 0.04, noise_sd=0.05).image


def blocks(page, language):
    """With the small volume of `examples` in place of a real one."""
    text = re.sub(r"800, ?1024, ?1024", "16,32,32", PAGES[page])
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """A working folder with the inputs that the manual names."""
    monkeypatch.chdir(tmp_path)
    for folder in ("scans", "frames"):
        Path(folder).mkdir()
        tifffile.imwrite(f"{folder}/a.tif", IMAGE)
    np.round(1000 + 1000 * VOLUME).astype("<u2").tofile("part.vol")
    vb.write_picture("dyes.ome.tif", vb.Picture(np.array([IMAGE] * 2), "CYX"))
    tifffile.imwrite("sinogram.tif", phantoms.scan_scene(48, 12).image)
    tifffile.imwrite("movie.tif", np.array([IMAGE] * 2))
    for name in ("blue", "red"):
        tifffile.imwrite(f"{name}.tif", vb.box_psf(7))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page != "napari.md"]
)
def test_its_python_runs(page, examples):
    exec("\n".join(blocks(page, "python")), {})


def test_its_console_example_runs(viewer):
    viewer.add_image(IMAGE, name="scan")
    exec("\n".join(blocks("napari.md", "python")), {"viewer": viewer})
    assert "scan probability of class 2" in viewer.layers


def run_command(line):
    done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert done.exit_code == 0 and "1 done, 0 failed" in done.output, done.output


@pytest.mark.parametrize("line", "".join(blocks("commands.md", "sh")).splitlines())
def test_its_commands_run(line, examples):
    run_command(line)


def test_the_tutorials_commands_run_on_what_napari_saves(viewer, examples):
    Path("images").mkdir()
    viewer.add_image(IMAGE).save("images/cells.ome.tif", plugin="napari-vbseg")
    viewer.add_image(VOLUME).save("cylinder.ome.tif", plugin="napari-vbseg")
    vb.save_recipe(vb.Recipe(vb.SegmentOptions(2)), "recipe.json")
    for page in ("tutorial-objects.md", "tutorial-porosity.md"):
        run_command(*blocks(page, "sh"))
    assert Path("results/cylinder_report.html").exists()


def test_every_option_is_in_the_reference():
    commands = typer.main.get_command(app).commands.values()
    options = {name for own in commands for option in own.params for name in option.opts}
    named = set(re.findall(r"`(-[-\w]+)`", PAGES["commands.md"]))
    assert {name for name in options if name.startswith("-")} == named


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_somewhere(page):
    folder = ROOT if (ROOT / page).exists() else ROOT / "docs"
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", PAGES[page]):
        assert (folder / target).exists(), target
        headings = re.findall(r"^#+ (.*)", PAGES.get(Path(target or page).name, ""), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
        assert not anchor or anchor in anchors, anchor


def test_the_code_that_the_models_cite_exists():
    packages = "core|operators|models|inference|estimate|methods|measure"
    names = re.findall(rf"`((?:{packages})\.[\w.]+)`", PAGES["model.md"])
    assert len(names) > 80
    for name in names:
        pkgutil.resolve_name(f"napari_vbseg.{name}")
