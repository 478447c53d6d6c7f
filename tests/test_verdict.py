"""Limits, the verdict and its report, on labels whose geometry is known."""

import base64
import hashlib
import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

import napari_vbseg as vb
from napari_vbseg import phantoms
from napari_vbseg.measure.inspection import windows
from napari_vbseg.measure.inspection.gaps import gaps_between
from napari_vbseg.measure.report.sections import VERMILION
from napari_vbseg.workflow.recipe_file import recipe_from_json, recipe_to_json

# The centres and radii of three pores in a block that spans 7.5 to 39.5 along each axis.
BALLS = [((23.3, 14.2, 20.6), 3.0), ((24.1, 26.4, 20.2), 5.0), ((16.2, 30.3, 32.4), 2.0)]
LEFT = [(8, 8), (8, 40), (19, 40), (19, 8)]


def block():
    labels = np.pad(np.full((32,) * 3, 2, np.uint8), 8, constant_values=1)
    for centre, radius in BALLS:
        labels[radius > np.linalg.norm(np.indices(labels.shape).T - centre, axis=-1).T] = 1
    return labels


@pytest.fixture(scope="module")
def porosity():
    return vb.measure_porosity(block(), spacing=0.1, unit="mm")


def checked(porosity, **limits):
    (row,) = vb.judge(porosity, vb.Limits(**limits)).table.to_dict("records")
    return row


@pytest.mark.parametrize(
    ("name", "truth", "label"),
    [("min_distance", 0.37, (2.33, 1.42, 2.06)), ("min_spacing", 0.423, None)],
)
def test_a_distance_passes_fails_or_is_undecided(porosity, name, truth, label):
    rows = [checked(porosity, **{name: truth + change}) for change in (-0.2, 0, 0.2)]
    assert [row["outcome"] for row in rows] == ["pass", "undecided", "fail"]
    assert rows[0]["value"] == pytest.approx(truth, abs=0.08)
    if label:
        assert [rows[2][f"centroid_{axis}"] for axis in "zyx"] == pytest.approx(label, abs=0.02)


def test_the_worst_limit_decides_and_each_defect_beyond_one_is_critical(porosity):
    verdict = vb.judge(porosity, vb.Limits(max_porosity=0.05, max_defect=500, unit="um"))
    assert list(verdict.table["outcome"]) == ["pass", "fail"] and verdict.outcome == "fail"
    assert verdict.table["value"][0] == np.mean(block()[8:40, 8:40, 8:40] == 1)
    assert list(verdict.critical["value"]) == pytest.approx([1.0, 0.6], abs=0.1)
    assert verdict.summary == "Failed: largest defect."


def test_a_limit_within_the_interval_is_undecided():
    scene = phantoms.cylinder_scene((12, 32, 32), 0.04, noise_sd=0.05)
    found = vb.measure_porosity(vb.segment(scene.image, scene.psf, n_classes=2))
    low, high = found.interval
    limits = (0.99 * low, 1.01 * low, 0.99 * high, high)
    outcomes = [checked(found, max_porosity=own)["outcome"] for own in limits]
    assert outcomes == ["fail", "undecided", "undecided", "pass"]
    # A corner of the part that holds no defect, though one below the limit of detection may hide.
    solid = np.argwhere(found.part[0] & ~found.pores.labels.any(axis=0))[0]
    corner = solid + 0.4 * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    for factor, outcome in ((0.9, "undecided"), (1.1, "pass")):
        region = vb.RegionLimits("a", corner, max_defect=factor * found.detection_limit)
        assert checked(found, regions=[region])["outcome"] == outcome


def test_small_defects_can_be_ignored(porosity):
    assert checked(porosity, min_spacing=2, ignore_below=0.8)["outcome"] == "pass"
    assert checked(porosity, min_distance=0.1, ignore_below=0.8)["value"] == pytest.approx(
        0.77, abs=0.08
    )


def test_regions_have_their_own_porosity_and_defects_in_tiles_too(porosity):
    outline = 0.1 * np.array(LEFT)
    limits = {"max_porosity": 0.05, "max_defect": 0.8, "min_spacing": 0.6}
    regions = [
        vb.RegionLimits("left", outline, **limits),
        vb.RegionLimits("top", outline, depth=(0, 1.5), **limits),
        vb.RegionLimits("side", outline, axis="x", **limits),
        vb.RegionLimits("air", outline + 4, max_porosity=0.05),
    ]
    limits = vb.Limits(max_window_porosity=0.3, window=1.2, regions=regions)
    table = vb.judge(porosity, limits).table
    assert list(table["outcome"]) == [
        *["fail", "pass", "pass", "fail"],
        *["pass"] * 6,
        "undecided",
    ]
    assert table["value"][1] == pytest.approx(np.mean(block()[8:40, 8:20, 8:40] == 1))
    assert table["value"][7] == pytest.approx(np.mean(block()[8:20, 8:40, 8:40] == 1))
    tiled = vb.measure_porosity(block(), spacing=0.1, unit="mm", tile_shape=(24, 25, 22))
    pd.testing.assert_frame_equal(vb.judge(tiled, limits).table, table)


@given(st.integers(0, 999), st.integers(2, 30), st.sampled_from([100, 10**6]))
def test_the_worst_window_is_that_of_a_search_through_all(seed, side, tile):
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random((21, 26)) < 0.2, 1, 2)
    labels[: rng.integers(12), : rng.integers(20)] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MAX_TILE_PIXELS", tile)
        found = vb.measure_porosity(labels, mask=labels > 0)
        row = checked(found, max_window_porosity=0.5, window=side)
    views = np.lib.stride_tricks.sliding_window_view(labels, np.minimum(side, labels.shape))
    void, part = (np.sum(own, axis=(2, 3)) for own in (views == 1, views > 0))
    counts = part >= part.max() / 2
    assert row["value"] == pytest.approx(np.max(void[counts] / part[counts]))


def test_a_wide_window_finds_a_cluster():
    labels = np.full((300, 400), 2)
    labels[100:200:4, 250:350:4] = labels[10:20, 10:20] = 1
    row = checked(vb.measure_porosity(labels), max_window_porosity=0.05, window=100)
    assert row["value"] == pytest.approx(1 / 16, rel=0.01) and row["outcome"] == "fail"
    assert (row["centroid_y"], row["centroid_x"]) == pytest.approx((148, 298), abs=3)


@given(st.integers(0, 999), st.integers(2, 40))
def test_gaps_are_those_of_all_pairs(seed, count):
    rng = np.random.default_rng(seed)
    keys, points = (
        2 + np.arange(60) % count,
        rng.permutation(list(product(range(20), repeat=2)))[:60],
    )
    distances = np.where(keys[:, None] == keys, np.inf, cdist(points, points))
    expected = pd.Series(distances.min(axis=1) - 1).groupby(keys).min()
    found = gaps_between(np.column_stack([keys, points]), np.ones(2), flat=True)
    np.testing.assert_allclose(found["gap"].sort_index(), expected, atol=1e-9)


def test_unrelated_planes_have_no_neighbours_in_each_other():
    labels = np.full((2, 30, 30), 2)
    labels[:, 10:13, 10:13] = 1
    assert checked(vb.measure_porosity(labels), min_spacing=5)["outcome"] == "pass"
    found = vb.measure_porosity(labels, by_plane=True)
    assert len(found.defects) == 2 and checked(found, min_spacing=5)["value"] == np.inf


def test_walls_are_judged_for_the_part_and_for_a_region():
    labels = np.ones((60, 120), int)
    labels[10:16, 5:115] = labels[30:42, 5:115] = 2
    thick = vb.RegionLimits("thick", [(25, 0), (25, 120), (50, 120), (50, 0)], min_wall=9)
    limits, porosity = vb.Limits(min_wall=9, regions=[thick]), vb.measure_porosity(labels)
    table = vb.judge(porosity, limits, thickness=vb.measure_thickness(labels)).table
    assert list(table["outcome"]) == ["fail", "pass"]
    assert list(table["value"]) == pytest.approx([6, 12], abs=0.4)
    scales = {"unit": "mm"}, {"spacing": 2, "unit": "px"}
    for wrong in (None, *(vb.measure_thickness(labels, **scale) for scale in scales)):
        with pytest.raises(vb.InputError, match="thickness"):
            vb.judge(porosity, limits, thickness=wrong)


def test_with_no_surface_in_view_nothing_is_open_or_closed():
    found = vb.measure_porosity(block()[9:39, 9:39, 9:39])
    assert checked(found, min_distance=1)["outcome"] == "undecided"
    assert re.findall(r'id="(?:closed|open)">(\w+)', found.html()) == ["unknown"] * 2


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({}, "No limit"),
        ({"max_porosity": 2}, "fraction below 1"),
        ({"max_defect": float("nan")}, "finite"),
        ({"min_wall": "3"}, "finite"),
        ({"window": 3}, "both"),
        ({"max_defect": 1, "unit": "furlong"}, "must be a length"),
        ({"max_defect": 1, "unit": "px"}, "limits are in px"),
        ({"max_defects": 1}, "Did you mean 'max_defect'"),
        ({"regions": [{"name": "a", "outline": LEFT}]}, "no limit"),
        ({"regions": [{"name": "a", "max_defect": 1}]}, "a: The outline"),
        ({"regions": [{"name": "a", "outline": LEFT, "max_defect": 1, "depth": 3}]}, "depth"),
        ({"regions": [{"name": "a", "outline": LEFT, "max_defect": 1}] * 2}, "name of its own"),
    ],
)
def test_bad_limits_are_refused_with_their_cause(porosity, limits, cause):
    stored = {"format_version": 3, "solver": "segment", "inspection": {"limits": limits}}
    with pytest.raises(vb.InputError, match=cause):
        vb.judge(porosity, recipe_from_json(stored).inspection.limits)


def test_limits_live_in_the_recipe():
    region = vb.RegionLimits("boss", np.array(LEFT), axis="y", depth=(9, 2), min_wall=np.float32(2))
    limits = vb.Limits(max_porosity=0.0, regions=[region], unit="um")
    options = vb.InspectionOptions(limits=limits, pore_classes=1, surface="ply")
    stored = recipe_to_json(vb.Recipe(vb.SegmentOptions(), inspection=options))
    assert stored["format_version"] == 3 and recipe_from_json(stored).inspection == options
    released = vb.load_recipe(Path(__file__).parent / "recipes" / "version-3.json").inspection
    assert released.limits.in_unit("µm").regions[0].depth == (1000, 4000)


def outlined(address):
    pixels = imageio.imread(base64.b64decode(address))
    return np.argwhere(np.all(pixels == VERMILION, axis=2)) / len(pixels)


def test_the_report_leads_with_the_verdict_and_pictures_each_critical_defect(tmp_path):
    labels = block()[:, :, ::2]
    np.save(path := tmp_path / "<i>.npy", labels)
    porosity = vb.measure_porosity(labels, spacing=(1, 1, 2))
    region = vb.RegionLimits("<b>boss", LEFT, max_defect=5)
    verdict = vb.judge(
        porosity, vb.Limits(max_defect=9, min_distance=6, ignore_below=5.5, regions=[region])
    )
    report = vb.Report(porosity, verdict, part_number="<u>17", operator="A & B", input=path)
    page = report.html()
    texts = ["FAIL", "&lt;u&gt;17", "A &amp; B", f"{report.date:%Y-%m-%d}", "&lt;i&gt;.npy"]
    texts += [hashlib.sha256(own).hexdigest() for own in (path.read_bytes(), labels.astype("<f4"))]
    places = [page.index(text, page.index("<body>")) for text in texts]
    assert places == sorted(places) and "8, 8; 8, 40" in page
    assert "&lt;b&gt;boss" in page and "<b>boss" not in page
    sections = re.findall(r'base64,([^"]*)" alt="A section', page)
    assert len(sections) == 3 * 2
    for outline in map(outlined, sections[:3]):
        assert outline.mean(axis=0) == pytest.approx(0.5, abs=0.04)
        assert np.ptp(outline, axis=0) == pytest.approx(10 / 24, abs=0.09)
    with pytest.raises(vb.InputError, match="could not be read"):
        replace(report, input=tmp_path / "gone.tif").html()


def test_a_report_refuses_what_it_cannot_record(porosity):
    for name, wrong in {"thickness": 3.0, "input": block(), "date": "today"}.items():
        with pytest.raises(vb.InputError, match=name):
            vb.Report(porosity, **{name: wrong})
    page = vb.Report(porosity, operator=None, notes="Seen twice.").html()
    assert "<li>Seen twice.</li>" in page and "Operator</th><td></td>" in page


@pytest.mark.parametrize("noise", [0, 1])
def test_a_scan_that_missed_the_part_does_not_pass(noise):
    image = np.random.default_rng(0).normal(0, noise, (32, 32))
    result = vb.segment(image, vb.gaussian_psf(1), n_classes=2)
    found, outlined = (vb.measure_porosity(result, mask=own) for own in (None, image < 9))
    row = checked(found, max_porosity=0.05)
    assert row["outcome"] == "undecided" and "could be air" in row["reason"]
    assert checked(outlined, max_porosity=0.05)["outcome"] == "pass"


def test_two_classes_do_not_let_an_inclusion_pass():
    scene = phantoms.cylinder_scene((16, 40, 40), 0, noise_sd=0.04)
    body = np.linalg.norm(np.indices((16, 40, 40)).T - (8, 17, 22), axis=-1).T < 4
    result = vb.segment(scene.image + ndimage.convolve(0.8 * body, scene.psf), n_classes=2)
    row = checked(vb.measure_porosity(result), max_defect=6)
    assert (row["outcome"], row["kind"]) == ("fail", "inclusion")
    row = checked(vb.measure_porosity(result, refine=False), max_defect=6)
    assert row["outcome"] == "undecided" and "inclusions were not sought" in row["reason"]


@pytest.mark.parametrize("measure", [vb.inspect_series, vb.measure_series, vb.surface])
def test_a_result_of_the_wrong_kind_is_named(porosity, measure):
    with pytest.raises(vb.InputError, match="not a Porosity"):
        measure(porosity)
