"""Counting cells with defaults, correcting them by pointing, and measuring other channels."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import regionprops_table

import napari_vbseg as vb
from napari_vbseg import phantoms

PSF = vb.gaussian_psf(0.9)
SHAPE = (110, 150)
PAIR, HOLED, BRIGHT, CUT = [(25, 25), (25, 44)], (25, 110), (80, 30), (108, 120)
CENTRES = [*PAIR, HOLED, BRIGHT, (70, 75), CUT]
SPECK, MISSED = (55, 130), (25, 75)


def disc(centre, radius, shape=SHAPE):
    return radius > np.linalg.norm(np.indices(shape).T - centre, axis=-1).T


def imaged(truth, noise=0.03):
    blurred = ndimage.convolve(truth.astype(float), vb.gaussian_psf(0.9, ndim=truth.ndim))
    return blurred + np.random.default_rng(0).normal(0, noise, truth.shape)


@cache
def image():
    truth = np.any([disc(centre, 11) for centre in CENTRES], axis=0) & ~disc(HOLED, 4)
    return imaged(truth + 1.0 * disc(BRIGHT, 5) + disc(SPECK, 1.9))


@cache
def cells():
    return vb.segment(image(), PSF)


def codes(objects):
    return {note.code for note in objects.notes}


@pytest.mark.parametrize("tile_shape", [None, (40, 35)])
def test_by_default_there_is_one_whole_object_for_each_cell(tile_shape):
    objects = vb.measure_objects(cells(), tile_shape=tile_shape)
    labels = np.asarray(objects.labels)
    assert (
        sorted(labels[at] for at in CENTRES) == list(objects.table["label"]) == [1, 2, 3, 4, 5, 6]
    )
    whole = objects.table.query("not touches_border")["area"]
    assert whole.to_numpy() == pytest.approx(np.pi * 11**2, rel=0.1)
    assert {"objects-split", "holes-filled", "specks-dropped"} <= codes(objects)


@pytest.mark.parametrize(
    ("override", "count"),
    [
        ({"split": False}, 5),
        ({"min_size": 0}, 7),
        ({"exclude_border": True}, 5),
        ({"diameter": 22}, 6),
    ],
)
def test_each_default_can_be_overruled(override, count):
    objects = vb.measure_objects(cells(), **override)
    assert len(objects.table) == count
    assert np.unique(objects.labels)[1:].tolist() == objects.table["label"].tolist()
    assert vb.measure_objects(cells(), **override, fill_holes=False).labels[HOLED] == 0


def test_splitting_more_and_less_moves_the_count_one_way():
    pairs = [
        disc((20, 18), 12, (40, 70)) | disc((20, 18 + gap), 12, (40, 70)) for gap in range(4, 24)
    ]
    found = [vb.measure_objects(np.vstack(pairs), split=own) for own in ("less", True, "more")]
    fewer, usual, more = (len(own.table) for own in found)
    assert 20 < fewer < usual < more < 40


def test_a_close_call_lowers_the_confidence():
    clear = disc((25, 25), 11) | disc((25, 46), 11)
    gaps = np.any(
        [disc((y, x), 11) for y, gap in ((55, 12), (85, 14)) for x in (25, 25 + gap)], axis=0
    )
    objects = vb.measure_objects(vb.segment(imaged(clear | gaps | disc((50, 100), 11)), PSF))
    confidence = objects.table.set_index("label")["confidence"]
    alone, parted, *close = confidence[
        [objects.labels[at] for at in [(50, 100), (25, 25), (55, 25), (85, 25)]]
    ]
    assert alone > 0.95 and min(close) < 0.75 < parted


def filaments():
    field = phantoms.smooth_noise(SHAPE, 9, np.random.default_rng(1))
    return (np.abs(field) < 0.2) & disc((55, 75), 52)


@pytest.mark.parametrize(
    "truth",
    [
        phantoms.blobs(SHAPE, 2, 4, seed=1) == 2,
        filaments(),
        disc((55, 75), 48) & (phantoms.pores(SHAPE, 0.05, seed=2) == 2),
    ],
    ids=["connected phase", "filaments", "porous part"],
)
def test_what_is_not_like_cells_stays_as_it_was_labelled(truth):
    result = vb.segment(imaged(truth), PSF)
    objects = vb.measure_objects(result)
    np.testing.assert_array_equal(objects.labels, ndimage.label(result.labels == 2)[0])
    pores = vb.measure_objects(result, classes=1)
    np.testing.assert_array_equal(pores.labels, ndimage.label(result.labels == 1)[0])


def test_painted_specks_and_holes_are_kept():
    labels = np.where(disc((70, 75), 2), 1, np.where(disc((5, 5), 1.5), 2, cells().labels))
    found = vb.measure_objects(cells(), labels=labels).labels
    assert found[70, 75] == 0 and found[5, 5] > 0 and found[HOLED] > 0


def test_textured_nuclei_in_a_volume_are_not_cut_along_their_texture():
    shape, centres = (22, 44, 76), [(11, 22, 14), (11, 22, 33), (11, 22, 60)]
    bodies = np.any([disc(centre, 10.5, shape) for centre in centres], axis=0)
    grey = bodies * np.exp(0.4 * phantoms.smooth_noise(shape, 1.5, np.random.default_rng(0)))
    labels = vb.measure_objects(bodies, image=grey, split=True).labels
    assert labels.max() == 3 and len({labels[at] for at in centres}) == 3


@pytest.mark.parametrize("tile_shape", [None, (60, 60)])
def test_clicks_merge_split_add_and_remove(tile_shape):
    before = vb.measure_objects(cells())
    edits = [
        vb.Edit("merge", PAIR),
        vb.Edit("split", [(70, 70), (70, 80)]),
        vb.Edit("remove", BRIGHT),
        vb.Edit("add", MISSED),
    ]
    after = vb.measure_objects(cells(), edits=edits, tile_shape=tile_shape)
    labels, table = np.asarray(after.labels), after.table.set_index("label")
    assert labels[PAIR[0]] == labels[PAIR[1]] and labels[BRIGHT] == 0 and len(table) == 6
    halves = table.loc[[labels[70, 70], labels[70, 80]]]
    assert halves["area"].tolist() == pytest.approx([190, 190], rel=0.15) and halves.index.is_unique
    assert table.loc[labels[MISSED], ["confidence", "class"]].tolist() == [1, 2]
    np.testing.assert_array_equal(labels == labels[HOLED], before.labels == before.labels[HOLED])
    twice = vb.measure_objects(cells(), edits=edits * 2)
    np.testing.assert_array_equal(twice.labels, labels)


def test_an_added_object_follows_the_image():
    faint = disc((30, 60), 6, (60, 90))
    known = disc((30, 20), 10, faint.shape)
    objects = vb.measure_objects(
        known, image=imaged(known + 0.3 * faint), edits=[vb.Edit("add", (31, 61))]
    )
    assert np.sum((objects.labels == 2) != faint) < 0.15 * faint.sum()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: {"edits": [vb.Edit("add", (500, 0))]}, "outside"),
        (lambda: {"edits": [vb.Edit("merge", (5, 0))]}, "2 point"),
        (lambda: {"edits": [("remove", (1, 1))]}, "vb.Edit"),
        (lambda: {"split": "yes"}, "'more' or 'less'"),
        (lambda: {"ring": -1}, "ring must be positive"),
        (lambda: {"intensities": image()}, "a name"),
        (lambda: {"intensities": {"gfp": image()[1:]}}, "'gfp' has shape"),
    ],
)
def test_a_wrong_argument_is_named(given, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.measure_objects(cells(), **given())


@given(st.integers(0, 999), st.sampled_from([(30, 41), (7, 12, 13)]), st.booleans())
def test_intensities_are_those_of_regionprops_whole_and_in_tiles(seed, shape, is_tiled):
    rng = np.random.default_rng(seed)
    labels = 3 * ndimage.label(phantoms.smooth_noise(shape, 1.5, rng) > 0.5)[0]
    grey = 1e9 + rng.integers(0, 50, shape)
    lazy = da.from_array(grey) if is_tiled else grey
    tiles = (8,) * len(shape) if is_tiled else None
    table = vb.measure_objects(
        labels, intensities={"gfp": lazy}, instances=True, tile_shape=tiles
    ).table
    names = ["area", "intensity_mean", "intensity_max", "intensity_std"]
    area, mean, most, sd = regionprops_table(labels, grey, names).values()
    ours = table[["gfp_mean", "gfp_sum", "gfp_max", "gfp_sd"]].to_numpy().T
    np.testing.assert_allclose(ours, [mean, mean * area, most, sd], rtol=1e-12, atol=1e-5)


@pytest.mark.parametrize("tile_shape", [None, (40, 50)])
def test_a_ring_gives_the_cytoplasm_and_the_background_is_local(tile_shape):
    centres = [(30, 30), (75, 110)]
    nuclei, whole = (np.any([disc(at, r) for at in centres], axis=0) for r in (9, 14))
    gfp = 100 + 2 * np.indices(SHAPE)[1] + 30 * whole + 50 * nuclei
    given = {"intensities": {"gfp": gfp}, "spacing": 0.5, "tile_shape": tile_shape}
    found = vb.measure_objects(nuclei, ring=2, subtract_background=True, **given)
    table = found.table[["gfp_mean", "gfp_ring_mean", "gfp_background"]]
    np.testing.assert_allclose(table, [[80, 30, 160], [80, 30, 320]], atol=3)
    np.testing.assert_array_equal(found.labels, vb.measure_objects(nuclei).labels)


@cache
def two_channels():
    """The cells, and one spot more in each than in the one before."""
    spots = np.zeros(SHAPE)
    for number, (y, x) in enumerate(CENTRES[:-1]):
        for dy, dx in [(-5, 0), (5, 0), (0, -6), (0, 6)][:number]:
            spots[y + dy, x + dx] = 900
    spots = np.random.default_rng(0).poisson(10 + ndimage.gaussian_filter(spots, 1.2))
    return vb.Picture(np.array([100 + 50 * image(), spots]), "CYX", channel_names=("DAPI", "=foci"))


def test_a_batch_counts_spots_in_cells_and_pools_its_tables(vbseg):
    for name in ("a", "b"):
        vb.write_picture(f"in/{name}.ome.tif", two_channels())
    asked = "--object-channel", "DAPI", "--spots", 1, "--fwhm", 2.1
    vbseg("segment", "in", "-o", "out", *asked)
    objects, spots = (pd.read_csv(f"out/all-{kind}.csv") for kind in ("objects", "spots"))
    assert objects["input"].tolist() == ["a.ome.tif"] * 6 + ["b.ome.tif"] * 6 and len(spots) == 20
    assert sorted(objects["spots"][:6]) == [0, 0, 1, 2, 3, 4] and "'=foci_sum" in objects
    pd.testing.assert_frame_equal(
        objects[:6].drop(columns="input"), pd.read_csv("out/a_objects.csv")
    )

    found, again = vb.measure_series(
        vb.run_recipe(vb.load_recipe("out/a_recipe.json"), "in/a.ome.tif")
    )
    assert found.table["spots"].tolist() == objects["spots"][:6].tolist()
    np.testing.assert_allclose(again.table["x"], spots["x"][:10])

    Path("out/all-objects.csv").write_text("mine")
    assert "done earlier" in vbseg("segment", "in", "-o", "out", *asked)
    assert (
        Path("out/all-objects.csv").read_text() == "mine" and Path("out/all-objects-2.csv").exists()
    )
    assert "0 (DAPI), 1 (=foci)" in vbseg("segment", "in", "-o", "new", "--spots", "gfp", status=1)


def test_a_recipe_of_version_3_opens_and_others_stay_at_version_1(tmp_path):
    recipe = vb.load_recipe(Path(__file__).parent / "recipes" / "version-3.json")
    expected = vb.ObjectOptions([2], "more", exclude_border=True, ring=1.5, channel="DAPI", spots=1)
    vb.save_recipe(recipe, tmp_path / "a.json")
    assert recipe.objects == vb.load_recipe(tmp_path / "a.json").objects == expected
    vb.save_recipe(replace(recipe, objects=None, inspection=None), tmp_path / "b.json")
    assert (
        '"format_version": 1' in (text := (tmp_path / "b.json").read_text())
        and "objects" not in text
    )


def click(viewer, place):
    from napari.utils._test_utils import read_only_mouse_event
    from napari.utils.interactions import mouse_press_callbacks, mouse_release_callbacks

    mouse_press_callbacks(
        viewer, read_only_mouse_event(type="mouse_press", position=place, pos=np.zeros(2), button=1)
    )
    mouse_release_callbacks(
        viewer,
        read_only_mouse_event(type="mouse_release", position=place, pos=np.zeros(2), button=1),
    )


def test_in_the_viewer_clicks_correct_the_table_and_survive_a_rerun(
    viewer, dock, run, settle, file_dialog, tmp_path
):
    viewer.add_image(two_channels().data[1], name="foci")
    viewer.add_image(image(), name="nuclei")
    segmenter = dock("Restore and segment")
    run(segmenter)
    measure = dock("Measure")
    measure.objects.spots.value = "foci"
    assert "6 objects" in run(measure) and len(viewer.layers["nuclei labels spots"].data) == 10
    assert {"foci_mean", "spots"} <= set(measure.result.objects.table)

    measure.pointing.tool.value = "Merge"
    click(viewer, PAIR[0])
    settle(measure, lambda: click(viewer, PAIR[1]))
    measure.pointing.tool.value = "Remove"
    settle(measure, lambda: click(viewer, BRIGHT))
    assert len(viewer.layers["nuclei labels objects"].features) == 4
    settle(measure, measure.pointing.undo_button.native.click)
    segmenter.materials.value = 2
    run(segmenter)
    assert "5 objects" in run(measure)

    table, seen = measure.result.objects.table, []
    for _ in table.index:
        measure.pointing.doubt_button.native.click()
        seen.append(viewer.layers["nuclei labels objects"].selected_label)
    assert seen == table.sort_values("confidence", kind="stable")["label"].tolist()

    file_dialog(tmp_path / "recipe.json")
    measure.objects.split.value, measure.objects.ring.value = "Split less", "3"
    measure.save_button.native.click()
    measure.objects.show(vb.ObjectOptions())
    measure.load_button.native.click()
    assert measure.objects.options() == vb.ObjectOptions(split="less", ring=3, spots="foci")


@pytest.mark.parametrize(
    ("truth", "count"),
    [
        (1.0 * disc((55, 60), 45) + disc((40, 40), 5) + disc((70, 70), 6) + disc((95, 135), 7), 4),
        (sum(1.0 * disc((55, x), r) + disc((55, x), 4) for x, r in ((40, 16), (100, 17))), 2),
        ((disc((55, 60), 16) | disc((55, 89), 17)) & ~disc((55, 60), 4), 2),
        (disc((35, 35), 22) | disc((80, 90), 14) | disc((80, 117), 14), 3),
        (np.any([disc((55, 25 * n + 25), r) for n, r in enumerate((2.2, 2.5, 8, 9, 10))], 0), 5),
    ],
    ids=["part with inclusions", "nucleoli", "a pair with a hole", "unequal", "small inclusions"],
)
def test_a_few_bodies_are_counted_as_a_person_would(truth, count):
    assert len(vb.measure_objects(vb.segment(imaged(truth), PSF)).table) == count


def test_a_hole_in_the_mask_is_not_filled():
    mask = ~disc((70, 75), 4)
    assert not vb.measure_objects(vb.segment(image(), PSF, mask=mask)).labels[~mask].any()
