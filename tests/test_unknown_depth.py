"""A distance between planes that nobody gave is never saved or measured with."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.layers import Labels
from ome_sets import QUICK, block

import napari_vbseg as vb
from napari_vbseg.plugin.layer_functions import segment_layer
from napari_vbseg.plugin.layer_pictures import picture_of
from napari_vbseg.plugin.reader import read_layers

STACK = block(6)
PIXELS = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
SECOND_VERSION = Path(__file__).parent / "recipes" / "version-2.json"


def write(path, data=STACK, axes="ZYX", **sizes):
    tifffile.imwrite(path, data, metadata={"axes": axes, **sizes})
    return path


@pytest.mark.parametrize(
    ("axes", "sizes", "options"),
    [
        ("ZYX", PIXELS, []),
        ("ZYX", PIXELS, ["--zarr", "--tile-shape", "6,16,32"]),
        ("ZYX", {}, ["--spacing", "0.25,0.25"]),
        ("ZYX", {"PhysicalSizeX": 9}, ["--spacing", "0.25,0.25"]),
        ("TYX", PIXELS, ["--axes", "ZYX"]),
    ],
)
def test_no_output_states_it(vbseg, axes, sizes, options):
    write("in/a.ome.tif", axes=axes, **sizes)
    said = vbseg("segment", "in", "-o", "out", *QUICK, "--objects", "--learnt", *options)
    assert "No distance between planes" in said
    for path in Path("out").glob("*.ome.*"):
        assert vb.read_picture(path).stated_spacing == (None, 0.25, 0.25)
        assert path.is_dir() or "PhysicalSizeZ" not in tifffile.tiffcomment(path)
    assert pd.read_csv("out/a_objects.csv")[["volume", "unit"]].values.tolist() == [[1536, "px"]]
    row = pd.read_csv("out/summary.csv").iloc[0]
    assert row["voxel_z_assumed"] and np.isnan(row["psf_fwhm_z"])
    for name in ("recipe", "learnt_recipe"):
        stored = json.loads(Path(f"out/a_{name}.json").read_bytes())
        assert (stored["spacing"], stored["format_version"]) == ([None, 0.25, 0.25], 3)


@pytest.mark.parametrize(
    ("axes", "sizes", "options"),
    [
        ("ZYX", PIXELS, ["--spacing", "2,0.25,0.25"]),
        ("TYX", {**PIXELS, "PhysicalSizeZ": 2}, ["--axes", "ZYX"]),
    ],
)
def test_once_it_is_given_volumes_are_physical(vbseg, axes, sizes, options):
    write("in/a.ome.tif", axes=axes, **sizes)
    assert "No distance" not in vbseg("segment", "in", "-o", "out", *QUICK, "--objects", *options)
    assert pd.read_csv("out/a_objects.csv")[["volume", "unit"]].values.tolist() == [[192, "µm"]]


def test_areas_in_separate_planes_do_not_need_it(vbseg):
    write("in/a.ome.tif", **PIXELS)
    vbseg("segment", "in", "-o", "out", *QUICK, "--objects", "--by-plane")
    table = pd.read_csv("out/a_objects.csv")
    assert table[["plane", "area", "unit"]].values.tolist() == [[z, 16, "µm"] for z in range(6)]


def test_a_recipe_for_flat_images_gives_a_stack_none():
    recipe = vb.Recipe(vb.PoissonOptions(), axes="YX", spacing=(1, 0.5, 0.5), unit="micrometer")
    assert vb.run_recipe(recipe, vb.Picture(STACK, "ZYX")).picture.depth_assumed


def test_a_recipe_without_it_opens_and_leaves_an_images_own():
    recipe = vb.load_recipe(SECOND_VERSION)
    assert recipe.spacing == recipe.channels[0].psf_spacing == (None, 0.25, 0.25)
    series = vb.run_recipe(recipe, vb.Picture(STACK, "ZYX", (3000, 100, 100), "nanometer"))
    assert series.picture.stated_spacing == (3, 0.25, 0.25)
    np.testing.assert_allclose(series.psf().data, recipe.channels[0].psf, atol=1e-6)


@pytest.mark.parametrize("known", ["image", "psf"])
def test_a_psf_is_not_stretched_along_z_by_a_guess(vbseg, known):
    psf, depth = vb.gaussian_psf(1, ndim=3).astype("f4"), {known: {"PhysicalSizeZ": 1.0}}
    write("in/a.ome.tif", **PIXELS, **depth.get("image", {}))
    write("psf.ome.tif", psf, **PIXELS, **depth.get("psf", {}))
    assert "resampled" not in vbseg("deconvolve", "in", "-o", "out", "--psf", "psf.ome.tif")


@pytest.mark.parametrize("reader", ["napari", "napari-tiff", "napari-vbseg"])
def test_nor_does_a_layer_that_is_saved(model, tmp_path, reader):
    from napari.layers import Layer

    (image,) = model.open(write(tmp_path / "a.ome.tif", **PIXELS), plugin=reader)
    labels = Layer.create(*segment_layer(image, np.ones((1, 1, 1)), n_classes=2)[1])
    for layer in (image, labels):
        layer.save(str(tmp_path / "saved.ome.tif"), plugin="napari-vbseg")
        assert vb.read_picture(tmp_path / "saved.ome.tif").stated_spacing == (None, 0.25, 0.25)


def test_the_widgets_ask_for_it(viewer, dock, run, tmp_path):
    viewer.open(write(tmp_path / "a.ome.tif", **PIXELS), plugin="napari-vbseg")
    assert "Enter it as Voxel z" in run(dock("Make PSF"))
    widget = dock("Restore and segment")
    widget.blur.mode.value, widget.materials.value = "None", 2
    assert widget.calibration.sizes[0].value == ""
    run(widget)
    measure = dock("Measure")
    assert "volume 1,536 px³. No distance" in run(measure)
    measure.calibration.sizes[0].value = "2"
    assert "volume 192 µm³. " in (said := run(measure)) and "No distance" not in said


def test_a_layer_that_is_derived_in_napari_does_not_state_it(tmp_path):
    ((data, state, _),) = read_layers(str(write(tmp_path / "a.ome.tif", **PIXELS)))
    derived = Labels(data[:, :20], scale=state["scale"], units=state["units"])
    assert picture_of(derived).stated_spacing == (None, 0.25, 0.25)
    derived.scale = (2, 0.25, 0.25)
    assert picture_of(derived).stated_spacing == (2, 0.25, 0.25)
