"""Work that is saved in one viewer goes on in another as if the first had never closed."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import yaozarrs
from conftest import NO_HURRY, NO_VIEWER
from napari.components import ViewerModel
from test_saves import assert_same

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.plugin.layer_pictures import picture_of

if NO_VIEWER:
    pytest.skip(f"needs a viewer, but {NO_VIEWER}", allow_module_level=True)

from qtpy.QtWidgets import QApplication, QFileDialog

from napari_vbseg.plugin.saving import commands


def guide_of(viewer):
    return viewer.window.add_plugin_dock_widget("napari-vbseg", "Start here")[1]


@pytest.fixture
def done(qtbot):
    """Does something, and waits until the guide has measured what follows from it."""

    def wait(guide, action):
        before, widgets = guide.measure.result, (guide.segment, guide.measure)
        action()
        qtbot.waitUntil(
            lambda: guide.measure.result is not before and not any(x.running for x in widgets),
            timeout=NO_HURRY,
        )

    return wait


@pytest.fixture
def reopened(viewer, make_napari_viewer, tmp_path, qtbot):
    def reopen():
        commands.save_work(viewer, tmp_path / "work.ome.zarr")
        commands.open_work(other := make_napari_viewer(), tmp_path / "work.ome.zarr")
        measure = guide_of(other).measure
        qtbot.waitUntil(lambda: not measure.running, timeout=NO_HURRY)
        return other

    return reopen


def assert_same_layers(viewer, other):
    assert [own.name for own in other.layers] == [own.name for own in viewer.layers]
    for one, two in zip(viewer.layers, other.layers, strict=True):
        assert (one.visible, one.opacity, one.units) == (two.visible, two.opacity, two.units)
        assert np.array_equal(one.thumbnail, two.thumbnail) or not one.visible, one.name
        assert np.array_equal(one.extent.world, two.extent.world, equal_nan=True)
        for own, theirs in zip(one.data, two.data, strict=True):
            assert np.array_equal(np.asarray(own), np.asarray(theirs)), one.name


def test_counting_cells_goes_on(viewer, done, reopened, tmp_path):
    y, x = np.indices((40, 60)) % 20 - 10
    scene = phantoms.simulate(1.0 * (np.hypot(y, x) < 6), vb.gaussian_psf(1), 0.05)
    viewer.add_image(scene.image, name="cells")
    viewer.add_shapes([[0, 0], [38, 36]], name="mask")
    guide = guide_of(viewer)
    segment = guide.segment
    segment.calibration.unit.value, segment.blur.mode.value = "micrometer", "Gaussian"
    for edit in segment.calibration.sizes[1:]:
        edit.show_number(1 / 3)
    segment.mask.choose(viewer.layers["mask"])
    segment.materials.value, segment.classes.names = 2, ("medium", "cell")
    done(guide, segment.run)
    segment.corrections.paint()
    done(guide, lambda: viewer.layers["cells strokes"].paint((16, 16), 2))
    guide.measure.pointing.tool.value = "Remove"
    count = len(guide.measure.result.objects.table)
    done(guide, lambda: guide.measure.pointing.click((26, 6)))
    guide.turn_to("Correct")

    theirs = guide_of(other := reopened())
    assert_same_layers(viewer, other)
    assert theirs.step == "Correct" and theirs.segment.classes.table.item(1, 0).text() == "cell"
    assert len(theirs.measure.result.objects.table) == count - 1
    for own in (guide, theirs):
        state = own.segment.result.checkpoint
        done(own, lambda own=own: own.viewer.layers["cells strokes"].paint((26, 16), 2))
        # The run went on from the saved state, and did not start afresh.
        assert own.segment.result.checkpoint is state
    assert_same_layers(viewer, other)
    assert_same(theirs.segment.result, segment.result)
    pd.testing.assert_frame_equal(*(own.measure.result.objects.table for own in (guide, theirs)))
    yaozarrs.validate_zarr_store(tmp_path / "work.ome.zarr")


def test_painted_pores_and_limits_are_kept(viewer, done, reopened):
    scene = phantoms.cylinder_scene((12, 48, 48), 0.06, noise_sd=0.05)
    viewer.add_image(scene.image[6], name="part")
    guide = guide_of(viewer)
    guide.goal.value, guide.segment.blur.mode.value = "Inspect a part", "Gaussian"
    guide.segment.materials.value = 2
    guide.measure.part.limits.numbers["max_porosity"].value = "0.01"
    done(guide, guide.segment.run)
    (pores,) = (own for own in viewer.layers if own.name.endswith("pores"))
    done(guide, lambda: pores.data_setitem(np.nonzero(pores.data == 1), 0))

    theirs = guide_of(other := reopened())
    assert_same_layers(viewer, other)
    (found,), (again,) = (own.measure.result.porosity.values() for own in (guide, theirs))
    assert again.total == found.total
    banners = [own.measure.panels.verdict.banner.value for own in (guide, theirs)]
    assert banners[0] == banners[1] != ""


def test_layers_of_any_kind_come_back(model, tmp_path):
    viewer = model
    stack = np.random.default_rng(0).integers(0, 99, (5, 40, 40), np.uint16)
    metadata = {"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 0.4}
    tifffile.imwrite(tmp_path / "stack.ome.tif", stack, metadata=metadata)
    viewer.open(tmp_path / "stack.ome.tif", plugin="napari", colormap="green", gamma=0.5)
    viewer.add_image([da.from_array(stack), da.from_array(stack[:, ::2, ::2])], name="pyramid")
    viewer.add_image(stack[:3].T.astype("u1"), rgb=True, rotate=30, name="a/b <colour>")
    viewer.add_labels(stack[0] > 50, metadata={"mine": [1, 2], "foreign": object()})
    viewer.add_points([[1, 2], [3, 4]], features={"kind": ["a", None]}, symbol="x", size=3)
    viewer.add_points(ndim=3, name="no points")
    viewer.add_shapes(name="no shapes")
    viewer.add_surface((np.eye(2000, 3), np.array([[0, 1, 2]]), np.arange(2000.0)))
    viewer.dims.point = (3, 0, 0)
    commands.save_work(viewer, tmp_path / "work")
    (tmp_path / "stack.ome.tif").unlink()
    commands.open_work(other := ViewerModel(), tmp_path / "work")
    assert_same_layers(viewer, other)
    assert other.dims.point == viewer.dims.point
    picture = picture_of(other.layers[0])
    assert (picture.axes, picture.spacing, picture.unit) == ("ZYX", (0.4, 0.1, 0.1), "micrometer")
    assert other.layers[3].metadata["mine"] == [1, 2] and "foreign" not in other.layers[3].metadata
    pd.testing.assert_frame_equal(other.layers[4].features, viewer.layers[4].features)


def test_the_buttons_ask_before_they_replace(viewer, file_dialog, qtbot, monkeypatch, tmp_path):
    said, path = [], tmp_path / "day.ome.zarr"
    monkeypatch.setattr(commands, "_say_why_not", said.append)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
    opening, saving = guide_of(viewer).work

    def press(button, replaces=None):
        monkeypatch.setattr(commands, "_replaces", lambda _: replaces)
        button.native.click()
        qtbot.waitUntil(
            lambda: not QApplication.instance().property(commands.BUSY), timeout=NO_HURRY
        )

    file_dialog(tmp_path / "day")
    press(saving)
    press(opening)
    assert "nothing to save" in said[0] and "does not exist" in said[1]
    labels = viewer.add_labels(np.ones((8, 8), np.uint8), name="mask")
    for value, replaces, saved in ((2, None, 2), (3, None, 2), (4, True, 4)):
        labels.data[:] = value
        press(saving, replaces)
        assert vb.read_picture(path).data.max() == saved
    labels.data[:] = 5
    press(opening)
    assert [own.data.max() for own in viewer.layers] == [5, 4] and len(said) == 2
    result = vb.denoise_poisson(phantoms.photon_scene(16)[0], prior="icar")
    with pytest.raises(vb.InputError, match="is not a saved result"):
        vb.save_result(path, result, overwrite=True)
