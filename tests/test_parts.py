"""Signing off parts, in the viewer and in a batch."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh
from scipy import ndimage
from test_verdict import BALLS, block
from test_workflows import click_row

import napari_vbseg as vb
from napari_vbseg import phantoms

PSF = vb.gaussian_psf(0.8)
QUICK = ["--classes", "2", "--fwhm", "1.88"]


def plate(pore):
    """30 by 50 pixels in air, with a square pore of this side."""
    labels = np.pad(np.full((30, 50), 2), 12, constant_values=1)
    labels[23 : 23 + pore, 43 : 43 + pore] = 1
    return phantoms.simulate(labels, PSF, 0.03).image


def test_a_batch_gives_a_verdict_for_each_part(vbseg):
    for name, pore in (("bad", 8), ("good", 4)):
        np.save(f"in/{name}.npy", plate(pore))
    common = ["segment", "-o", "out", *QUICK, "--spacing", "100,100", "--max-porosity", "2%"]
    common += ["--min-wall", "2.5", "--limit-unit", "mm", "--report", "--part-number", "=17"]
    assert "1 fail, 0 undecided, 1 pass" in vbseg(*common, "in", "--require-pass", status=3)
    table = pd.read_csv("out/summary.csv", keep_default_na=False)
    columns = ["part_number", "verdict", "limits_fail"]
    assert table[columns].values.tolist() == [["'=17", "fail", "porosity"], ["'=17", "pass", ""]]
    # The pores are filled, so the wall is the whole plate.
    assert list(table["least_wall"]) == pytest.approx([3000] * 2, abs=30)
    assert list(pd.read_csv("out/bad_verdict.csv")["limit"]) == [0.02, 2500]
    checksum = hashlib.sha256(Path("in/bad.npy").read_bytes()).hexdigest()
    assert checksum in Path("out/bad_report.html").read_text(encoding="utf-8")

    assert "done earlier. Verdict: FAIL" in vbseg(*common, "in")
    vbseg(*common, "in/good.npy", "--require-pass")
    assert "other settings" in vbseg(*common, "in", "--max-defect", "1", status=1)
    replay = ["--recipe", "out/good_recipe.json", "--require-pass", "--min-wall", "3"]
    assert "UNDECIDED" in vbseg("segment", "in/good.npy", "-o", "again", *replay, status=4)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--max-porosity 0.5", 2, "such as 2%"),
        ("--require-pass --report", 2, "needs a limit"),
        ("--surface obj", 2, "'stl', 'ply'"),
        ("--surface stl", 1, "3-D volume"),
        ("--max-defect 1 --limit-unit mm", 1, "measured in px"),
    ],
)
def test_limits_that_cannot_be_applied_are_refused(vbseg, arguments, status, cause):
    np.save("in/a.npy", plate(4))
    assert cause in vbseg("segment", "in", "-o", "out", *arguments.split(), status=status)
    assert not list(Path().glob("out/a_*"))


def test_a_batch_writes_the_surface_and_the_walls_of_a_result_in_tiles(vbseg):
    labels = np.pad(np.full((6, 20, 20), 2), 5, constant_values=1)
    np.save("in/a.npy", phantoms.simulate(labels, vb.gaussian_psf(0.8, ndim=3), 0.03).image)
    options = ["--surface", "stl", "--thickness", "--spacing", "2,2,2", "--tile-shape", "10,24,12"]
    vbseg("segment", "in", "-o", "out", *QUICK, *options)
    assert trimesh.load("out/a_surface.stl").extents == pytest.approx([40, 40, 12], abs=1.5)
    assert vb.read_picture("out/a_thickness.ome.tif").data[5, 12, 12] == pytest.approx(12, abs=0.5)
    assert not Path("out/a_pores.csv").exists()


def test_a_verdict_in_the_viewer(viewer, dock, run, settle, qtbot, file_dialog, tmp_path):
    geometry = {"scale": (0.1,) * 3, "units": ("mm",) * 3, "translate": (5, 0, 1)}
    labels = viewer.add_labels(block(), name="block", **geometry)
    measure = dock("Measure")
    measure.kind.value, measure.part.surface.value = "Porosity", True
    limits, panels = measure.part.limits, measure.panels
    limits.numbers["max_porosity"].value = "5"
    run(measure)
    assert panels.verdict.banner.value.startswith("PASS")
    mesh = viewer.layers["block surface"]
    assert mesh.data_to_world(mesh.data[0].min(axis=0)) == pytest.approx(
        [5.75, 0.75, 1.75], abs=0.02
    )
    file_dialog(tmp_path / "block.ply")
    panels.surface.ply_button.native.click()
    assert trimesh.load(tmp_path / "block.ply").extents == pytest.approx([3.2] * 3, abs=0.03)

    measure.part.draw_button.native.click()
    shapes = viewer.layers.selection.active
    for corners, name in (([(0, 10), (5, 15)], "gone"), ([(8, 18), (19, 50)], "boss")):
        shapes.add_rectangles(np.array(corners))
        limits.name.value, limits.numbers["max_defect"].value = name, "0.5"
    shapes.selected_data = {0}
    shapes.remove_selected()
    file_dialog(tmp_path / "block.html")
    panels.porosity.report_button.native.click()
    assert "Press Judge" in panels.verdict.banner.value and not (tmp_path / "block.html").exists()

    (before,) = measure.result.porosity.values()
    settle(measure, measure.part.judge_button.native.click)
    assert next(iter(measure.result.porosity.values())).part is before.part
    assert panels.verdict.banner.value == "FAIL: block\nFailed: largest defect in boss."
    click_row(qtbot, panels.verdict.critical, 0)
    seen = labels.world_to_data((viewer.dims.point[0], *viewer.scene.camera.center[1:]))
    assert seen == pytest.approx(BALLS[0][0], abs=0.5)
    panels.porosity.operator.value = "Kim"
    panels.porosity.report_button.native.click()
    assert "<td>Kim</td>" in (tmp_path / "block.html").read_text(encoding="utf-8")

    pores = viewer.layers["block pores"]
    settle(
        measure, lambda: setattr(pores, "data", pores.data * (pores.data != pores.selected_label))
    )
    assert panels.verdict.banner.value.startswith("PASS")


def test_the_viewers_recipe_gives_its_verdict_again(
    viewer, dock, run, qtbot, file_dialog, tmp_path
):
    vb.write_picture(
        path := tmp_path / "a.ome.tif", vb.Picture(plate(8), "YX", (1, 2, 2), "micrometer")
    )
    viewer.open(path, plugin="napari-vbseg")
    segment = dock("Restore and segment")
    segment.blur.mode.value, segment.blur.width.value, segment.materials.value = (
        "Gaussian",
        "3.76",
        2,
    )
    run(segment)
    measure = dock("Measure")
    measure.kind.value, limits = "Porosity", measure.part.limits
    limits.numbers["min_wall"].value = "50"
    limits.regions.choose(
        viewer.add_shapes(np.array([(48, 88), (24, 30)]), shape_type="ellipse", units=("um",) * 2)
    )
    limits.place.value, limits.numbers["max_porosity"].value = 0, "10"
    run(measure)
    ((frame, found),) = measure.result.inspected.items()
    assert found.verdict.table["value"][1] == pytest.approx(64 / (np.pi * 12 * 15), rel=0.08)
    assert measure.result.provenance[frame].files == hashlib.sha256(path.read_bytes()).hexdigest()
    assert viewer.layers["a labels thickness"].data[24, 25] == pytest.approx(60, abs=1)
    click_row(qtbot, measure.panels.thickness.table, 0)
    assert viewer.scene.camera.center[1] == pytest.approx(47, abs=2)

    file_dialog(tmp_path / "recipe.json")
    measure.save_button.native.click()
    recipe = vb.load_recipe(tmp_path / "recipe.json")
    again = vb.inspect_series(vb.run_recipe(recipe, path))[frame]
    pd.testing.assert_frame_equal(again.verdict.table, found.verdict.table)

    measure.kind.value, limits.regions.value = "Objects", ""
    limits.numbers["min_wall"].value = ""
    measure.load_button.native.click()
    run(measure)
    assert measure.result.inspected[frame].verdict.limits == found.verdict.limits


def test_a_crack_and_an_inclusion_are_named_everywhere(viewer, dock, run, vbseg, qtbot):
    truth = np.pad(np.ones((44, 70)), 12)
    truth[24, 22:62], truth[38:46, 24:32], truth[38:44, 58:64] = 0.3, 0, 2
    noise = np.random.default_rng(0).normal(0, 0.03, truth.shape)
    np.save("in/a.npy", image := ndimage.gaussian_filter(truth, 0.8) + noise)
    vbseg("segment", "in", "-o", "out", "--classes", "3", "--fwhm", "1.88", "--report")
    row = pd.read_csv("out/summary.csv").iloc[0]
    assert list(row[["defects", "cracks", "inclusions"]]) == [3, 1, 1]
    assert "1 crack, 1 inclusion" in Path("out/a_report.html").read_text(encoding="utf-8")

    viewer.add_image(image, name="a")
    segment = dock("Restore and segment")
    segment.blur.mode.value, segment.blur.width.value = "Gaussian", "1.88"
    segment.materials.value = 3
    run(segment)
    measure = dock("Measure")
    measure.kind.value = "Porosity"
    assert "3 defects: 1 crack, 1 inclusion" in run(measure)
    model = measure.listing.table.model
    assert model.titles[:4] == ["label", "kind", "length (px)", "opening (px)"]
    crack = model.table.set_index("kind").loc["crack"]
    assert (crack["length"], crack["opening"]) == pytest.approx((40, 0.7), rel=0.15)
    click_row(qtbot, measure.listing.table, list(model.table["kind"]).index("inclusion"))
    assert viewer.scene.camera.center[1:] == pytest.approx((40.5, 60.5), abs=0.5)
