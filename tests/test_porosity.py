"""Porosity against parts whose pores are known."""

from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms

Z, Y, X = np.ogrid[:40, :64, :64]
EVERYWHERE = np.ones((40, 64, 64), bool)
FROM_AXIS = np.hypot(Y - 31.5, X - 31.7) * EVERYWHERE


def ball(z, y, x, radius):
    return (Z - z) ** 2 + (Y - y) ** 2 + (X - x) ** 2 < radius**2


def block(rows, columns, planes=(0, 40)):
    inside = np.zeros_like(EVERYWHERE)
    inside[slice(*planes), slice(*rows), slice(*columns)] = True
    return inside


def classes_of(solid):
    return 1 + solid.astype(np.uint8)


TURNED = (Y - 32 + 1j * (X - 32)) * np.exp(0.6j) * EVERYWHERE
PARTS = {
    "cylinder": FROM_AXIS < 27,
    "cylinder with air above and below": (FROM_AXIS < 27) & (abs(Z - 20) < 16),
    "cylinder wider than the image": FROM_AXIS < 34,
    "tube": (FROM_AXIS < 29) & (FROM_AXIS > 12),
    "thick tube": (FROM_AXIS < 29) & (FROM_AXIS > 6),
    "cup": (FROM_AXIS < 29) & ((FROM_AXIS > 11) | (Z > 30)) & (abs(Z - 20) < 17),
    "L": block((5, 59), (5, 59)) & ~block((0, 24), (24, 64)),
    "U": block((5, 59), (5, 59)) & ~block((0, 30), (24, 40)),
    "turned cross": (abs(TURNED) < 30) & (np.minimum(abs(TURNED.real), abs(TURNED.imag)) < 12),
    "two parts": block((6, 58), (4, 24)) | block((6, 58), (40, 60)),
    "two parts close together": block((6, 58), (4, 30)) | block((6, 58), (33, 60)),
    "plate under thin air": block((2, 62), (0, 64)),
    "crop": EVERYWHERE,
}


def pores_in(part):
    """Three balls, each well inside the part and through plane 20."""
    pores = np.zeros_like(part)
    for radius in (3.6, 3, 2):
        sites = np.argwhere(ndimage.distance_transform_edt(part[20] & ~pores[20]) > radius + 3)
        sites = sites[np.all((sites > 8) & (sites < 55), axis=1)]
        pores |= ball(20, *sites[len(sites) // 5], radius)
    return pores


@pytest.mark.parametrize("plane", [slice(None), 20], ids=["3-D", "2-D"])
@pytest.mark.parametrize("porous", [False, True], ids=["sound", "porous"])
@pytest.mark.parametrize("name", PARTS)
def test_the_envelope_is_the_part(name, porous, plane):
    part, pores = PARTS[name][plane], (pores_in(PARTS[name]) & porous)[plane]
    result = vb.measure_porosity(classes_of(part & ~pores))
    assert np.array_equal(result.part, part)
    assert (result.total, result.open) == (pores.sum() / part.sum(), 0)
    assert result.interval is None


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 1, 1)])
def test_open_closed_and_cut_pores_are_told_apart(spacing):
    part, planes = block((8, 56), (8, 56)), slice(None, None, spacing[0])
    cut, closed, opened = ball(0, 30, 30, 5), ball(20, 40, 20, 4.1), ball(30, 11, 40, 4.5) & part
    classes = classes_of(part & ~(cut | closed | opened))[planes]
    result = vb.measure_porosity(classes, spacing=spacing)
    table, size = result.pores.table, part[planes].sum()
    assert table["open"].tolist() == [False, False, True]
    assert table["touches_border"].tolist() == [True, False, False]
    assert table["distance_to_surface"].tolist() == [18, 8, 0]
    assert result.closed == pytest.approx((cut | closed)[planes].sum() / size, rel=1e-3)
    assert result.open == pytest.approx(opened[planes].sum() / size, rel=0.05)
    profile = result.profile
    assert profile["total"][0] == cut[0].sum() / 48**2
    assert profile["position"][3] == 3 * spacing[0]
    assert np.average(profile["open"], weights=profile["part_size"]) == pytest.approx(result.open)


def test_in_a_crop_large_cut_pores_are_pores_and_closed():
    pores = ball(0, 30, 30, 9) | ball(39, 63, 63, 8) | ball(20, 0, 40, 6)
    result = vb.measure_porosity(classes_of(~pores))
    assert (result.total, result.open) == (pores.mean(), 0)
    assert result.pores.table["distance_to_surface"].isna().all()


@pytest.mark.parametrize("shape", [(48, 48, 48), (160, 160)])
def test_a_network_of_pores_is_not_air(shape):
    classes = 1 + (phantoms.blobs(shape, 3, size=2.5) > 1)
    assert vb.measure_porosity(classes).total == np.mean(classes == 1)


def test_the_widest_pores_of_a_loose_packing_are_not_air():
    solid = (phantoms.blobs((40, 64, 64), 3, size=2) > 1) & ~ball(0, 0, 0, 16) & ~ball(0, 63, 0, 16)
    assert vb.measure_porosity(classes_of(solid)).part.all()


def test_a_crack_is_an_open_pore_and_a_sealed_cavity_a_closed_one():
    part, crack, cavity = FROM_AXIS < 28, block((0, 14), (30, 32), (5, 35)), ball(20, 34, 32, 14)
    specks = ball(9, 2, 3, 1.5) | ball(25, 60, 58, 1)
    result = vb.measure_porosity(classes_of(part & ~crack & ~cavity | specks))
    assert result.closed == pytest.approx(cavity.sum() / part.sum(), rel=0.002)
    assert result.open == pytest.approx((crack & part).sum() / part.sum(), rel=0.12)
    assert not result.part[specks].any()


def test_a_mask_or_a_largest_pore_overrules_the_envelope():
    tube, whole = classes_of(PARTS["thick tube"]), FROM_AXIS < 29
    bore = np.sum(FROM_AXIS <= 6) / whole.sum()
    assert vb.measure_porosity(tube, mask=whole).total == bore
    assert vb.measure_porosity(tube * whole).total == bore
    assert vb.measure_porosity(tube, largest_pore=16).total == bore


def test_a_mask_drawn_inside_the_material_opens_no_pore():
    result = vb.measure_porosity(classes_of(~ball(20, 25, 30, 5)), mask=block((20, 50), (0, 64)))
    assert result.closed > 0 == result.open


@given(st.integers(0, 10**6), st.lists(st.integers(1, 12), min_size=2, max_size=3), st.booleans())
def test_the_shares_of_any_labels_add_up(seed, shape, by_plane):
    classes = np.random.default_rng(seed).integers(1, 4, shape)
    classes.flat[0] = 3
    result = vb.measure_porosity(classes, pore_classes=(1, 2), spacing=0.5, by_plane=by_plane)
    pores = result.pores
    assert result.total == np.mean(classes[result.part] < 3)
    assert result.total == pytest.approx(result.phase_fractions[1] + result.phase_fractions[2])
    sizes = pores.table[pores.size_column] / result.profile["part_size"].sum()
    assert sizes[pores.table["open"]].sum() == pytest.approx(result.open)
    assert sizes[~pores.table["open"]].sum() == pytest.approx(result.closed)
    assert "</html>" in result.html()


def porous_disc(seed):
    """Some of its pores are open."""
    disc = np.hypot(Y[0] - 31.2, X[0] - 32.6) < 27
    return classes_of(disc & (phantoms.pores(disc.shape, 0.08, radii=(1.5, 4), seed=seed) == 2))


@given(st.integers(0, 10**6), st.sets(st.integers(0, 1)), st.booleans(), st.integers(-3, 3))
def test_flips_transposes_and_shifts_move_the_part_and_keep_its_porosity(
    seed, flipped, transposed, shift
):
    def moved(array):
        array = np.roll(np.flip(array, tuple(flipped)), shift, 0)
        return array.T if transposed else array

    classes = np.pad(porous_disc(seed), 6, constant_values=1)
    before, after = vb.measure_porosity(classes), vb.measure_porosity(moved(classes))
    assert np.array_equal(after.part, moved(before.part))
    assert (after.closed, after.open) == (before.closed, before.open)
    walls = [np.sort(own.pores.table["distance_to_surface"]) for own in (after, before)]
    assert walls[0] == pytest.approx(walls[1])


@given(
    st.integers(0, 10**6), st.sampled_from([(1, 1), (1, 0.5)]), st.sampled_from([1e-6, 0.37, 1e3])
)
def test_a_change_of_units_keeps_the_porosity(seed, spacing, factor):
    classes = porous_disc(seed)
    before, after = (
        vb.measure_porosity(classes, spacing=np.multiply(spacing, own)) for own in (1, factor)
    )
    assert np.array_equal(after.part, before.part)
    assert (after.closed, after.open) == (before.closed, before.open)
    for name, power in (("area", 2), ("distance_to_surface", 1)):
        restored = after.pores.table[name] / factor**power
        assert restored.tolist() == pytest.approx(before.pores.table[name].tolist(), rel=1e-5)


@pytest.mark.parametrize("solid", [True, np.uint8(255)])
def test_a_binary_image_is_void_and_solid(solid):
    classes = porous_disc(0)
    result, expected = vb.measure_porosity((classes == 2) * solid), vb.measure_porosity(classes)
    assert (result.total, result.open) == (expected.total, expected.open)
    assert "binary" in result.notes[0]
    assert vb.measure_porosity(2 * (classes == 2)).total == 0


@pytest.fixture(scope="module")
def scanned():
    scene = phantoms.cylinder_scene((28, 48, 48), 0.04, radii=(2.5, 4), noise_sd=0.07)
    return scene, vb.segment(scene.image, scene.psf, n_classes=2)


def as_if_segmented(scanned, scene, labels):
    """The scene with the labels and the blur that a poor segmentation might give it."""
    labels = labels.astype(np.uint8)
    return replace(
        scanned[1],
        source=scene.image,
        image=scene.truth,
        labels=labels,
        probabilities=np.stack([labels == 1, labels == 2]).astype(np.float32),
        residual=np.ones_like(scene.image),
        psf=vb.gaussian_psf(1.6, ndim=3),
        setup=replace(scanned[1].setup, psf=None),
    )


@pytest.fixture(scope="module")
def measured(scanned):
    return vb.measure_porosity(scanned[1], unit="<u>")


def test_a_scan_gives_its_porosity_within_a_narrow_interval(scanned, measured):
    (scene, segmentation), result = scanned, measured
    low, high = result.interval
    assert result.total == pytest.approx(scene.porosity, rel=0.1)
    assert low < scene.porosity < high < low + 0.3 * result.total
    assert result.total == pytest.approx(result.void.sum(dtype=float) / result.part.sum())
    assert result.total == result.phase_fractions[1]
    assert np.mean(result.labels[result.part] == 1) == pytest.approx(result.total, rel=0.02)
    plain = vb.measure_porosity(segmentation, refine=False, level=0.999)
    assert plain.total == result.labelled == np.mean(segmentation.labels[result.part] == 1)
    assert plain.interval[0] < low < high < plain.interval[1]


@pytest.mark.parametrize("cupped", ["solid", "part", "all"])
def test_shrunken_and_missed_pores_are_recovered_from_the_grey_values(scanned, cupped):
    scene = phantoms.cylinder_scene((32, 56, 56), 0.03, noise_sd=0.04, cupped=cupped, seed=1)
    pores = (scene.labels == 1) & scene.part
    shrunken = ndimage.binary_erosion(pores, iterations=1) & (np.arange(56) > 20)
    result = vb.measure_porosity(as_if_segmented(scanned, scene, 1 + (scene.part & ~shrunken)))
    assert result.labelled < 0.6 * scene.porosity
    assert result.total == pytest.approx(scene.porosity, rel=0.06)
    assert result.interval[0] < scene.porosity < result.interval[1]


def test_air_that_cupping_makes_as_bright_as_solid_is_no_part(scanned):
    scene = phantoms.cylinder_scene(
        (24, 56, 56), 0.02, width=0.62, noise_sd=0.05, cupping=0.2, cupped="all"
    )
    labels = 1 + (ndimage.gaussian_filter(scene.image, 0.7) > 0.45)
    assert np.mean(labels[~scene.part] == 2) > 0.1
    segmentation = replace(
        as_if_segmented(scanned, scene, labels), class_means=np.array([0.2, 0.9])
    )
    result = vb.measure_porosity(segmentation)
    assert result.part.sum() == pytest.approx(scene.part.sum(), rel=0.02)
    assert result.total == pytest.approx(scene.porosity, rel=0.12)
    assert result.interval[0] < scene.porosity < result.interval[1]
    assert "bright air" in " ".join(result.notes)


def test_a_dim_body_in_a_corner_is_a_part_as_it_ends_in_a_step(scanned):
    scene = phantoms.cylinder_scene((12, 56, 56), 0, width=0.62, noise_sd=0.05)
    corner = np.zeros_like(scene.part)
    corner[:, :9, :9] = True
    scene = replace(scene, image=scene.image + 0.55 * ndimage.gaussian_filter(1.0 * corner, 1.2))
    result = vb.measure_porosity(as_if_segmented(scanned, scene, scene.labels + corner))
    assert np.array_equal(result.part, scene.part | corner)


@pytest.mark.parametrize("seed", range(2))
def test_noise_adds_no_pore_to_a_sound_part(scanned, seed):
    scene = phantoms.cylinder_scene((32, 48, 48), 0, seed=seed)
    result = vb.measure_porosity(as_if_segmented(scanned, scene, scene.labels))
    assert result.total == result.interval[0] == 0 < result.interval[1] < 0.002


def test_a_speck_of_noise_and_the_dark_rim_of_a_mask_are_no_pores(scanned):
    scene = phantoms.cylinder_scene((24, 48, 48), 0, seed=5)
    solid = ndimage.binary_erosion(scene.part, border_value=1)
    solid[10:12, 20:22, 20:22] = False
    result = vb.measure_porosity(as_if_segmented(scanned, scene, (1 + solid) * scene.part))
    assert result.labelled > 0.05
    assert result.total == 0


def test_edits_overrule_the_grey_values(scanned, measured):
    segmentation, before = scanned[1], measured
    largest = before.pores.labels == before.pores.table["volume"].idxmax() + 1
    edited = np.where(largest, 2, segmentation.labels)
    spot = ndimage.distance_transform_edt(before.labels == 2)[14].argmax()
    edited[14].flat[spot] = 1
    after = vb.measure_porosity(segmentation, labels=edited)
    assert not after.pores.labels[largest].any()
    assert after.pores.table["confidence"][after.pores.labels[14].flat[spot] - 1] == 1
    assert after.total == pytest.approx(
        before.total - (largest.sum() - 1) / before.part.sum(), rel=0.01
    )


def test_a_segmentations_mask_is_the_part_in_any_units():
    scene = phantoms.ct_scene((96, 96), 0.08, 0.5)
    mask = np.hypot(*(axis - 48 for axis in np.ogrid[:96, :96])) < 44
    image = np.where(mask, 5e4 + 1e3 * scene.image, np.nan)
    result = vb.measure_porosity(vb.segment(image, scene.psf, n_classes=2, mask=mask))
    assert np.array_equal(result.part, mask)
    assert result.interval[0] < np.mean(scene.labels[mask] == 1) < result.interval[1] < 0.12


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_stands_alone_and_keeps_text_as_text(measured, tmp_path):
    result = replace(measured, class_names={1: "<u>air</u>", 2: "<u>steel</u>"})
    path = tmp_path / "report.html"
    result.write_report(path, title="<script>µ</script>")
    page = Page(path.read_text(encoding="utf-8"))
    assert not {"script", "u", "link"} & set(page.tags)
    assert {"<script>µ</script>", "<u>steel</u>", f"{100 * result.total:.3g}%"} <= set(page.texts)
    assert {np.__version__, "n_classes"} <= set(page.texts)
    assert page.tags.count("svg") == 3
    assert {address[:15] for address in page.addresses} == {"data:image/png;"}
    with pytest.raises(vb.InputError, match="already exists"):
        result.write_report(path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"mask": np.zeros((5, 5))}, "mask is empty"),
        ({"mask": np.ones((4, 5))}, "shape"),
        ({"pore_classes": (1, 2)}, "no part"),
        ({"pore_classes": 0.5}, "class labels"),
        ({"level": 95}, "probability"),
        ({"largest_pore": 0}, "positive"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(vb.InputError, match=cause):
        vb.measure_porosity(np.pad([[1]], 2, constant_values=2), **arguments)


def test_a_pore_painted_into_a_part_of_one_material_counts():
    result = vb.segment(np.random.default_rng(0).normal(100, 5, (40, 40)))
    edited = result.labels.copy()
    edited[10:14, 10:14] = 2
    assert vb.measure_porosity(result, labels=edited).total == 0.01


@pytest.mark.parametrize("tile_shape", [None, (24, 24)])
def test_a_region_of_a_part_keeps_the_parts_surface_and_leaves_out_the_air(tile_shape):
    classes, region = np.pad(np.full((50, 50), 2), 15, constant_values=1), np.zeros((80, 80), bool)
    classes[38:42, 38:42], region[30:50, :40] = 1, True
    found = vb.measure_porosity(classes, mask=region, tile_shape=tile_shape)
    assert (found.total, found.open) == (8 / (20 * 25), 0)
    assert found.pores.table["distance_to_surface"].tolist() == pytest.approx([23], abs=0.3)
