"""Files with several images, images in several files, and the calibration of each."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from ome_sets import QUICK, block, scale, write_positions, write_set, write_zarr

import napari_vbseg as vb

STACK = block(6)


def summary():
    return pd.read_csv("out/summary.csv")


@pytest.mark.parametrize("metadata", ["each", "same", "companion", "plain"])
def test_each_position_is_solved_from_its_own_pixels(vbseg, metadata):
    write_positions(Path("in"), metadata)
    assert "Skipped" not in vbseg("segment", "in", "-o", "out", *QUICK)
    assert summary()["output"].tolist() == ["Pos1", "Pos2", "Pos3"]
    assert summary()["class_1_mean"].tolist() == pytest.approx([1000, 2000, 3000], abs=2)
    assert summary()["voxel_x"].tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("name", ["Pos2.ome.tif", "renamed.ome.tif", "Pos1.ome.tif"])
def test_a_position_that_is_copied_out_keeps_its_voxel_size(tmp_path, name):
    write_positions(tmp_path)
    (tmp_path / "alone").mkdir()
    picture = vb.read_picture(shutil.copy(tmp_path / "Pos2.ome.tif", tmp_path / "alone" / name))
    assert (picture.spacing, picture.notes) == ((2, 0.2, 0.2), ())
    np.testing.assert_array_equal(picture.data, block(5, level=2000))


@pytest.mark.parametrize("metadata", ["each", "companion", "plain"])
def test_a_series_in_three_files_counts_once_and_notices_each_change(vbseg, metadata):
    def write(folder, level):
        frames = [(f"t{t}.ome.tif", block(level=level, seed=t)) for t in range(3)]
        write_set(Path(folder), [(0.5, frames)], "T", metadata)

    write("in", 100)
    command = "-o", "out", *QUICK, "--objects"
    vbseg("segment", "in", *command)
    assert summary()[["time", "objects"]].values.tolist() == [[0, 1], [1, 1], [2, 1]]
    member = "set.companion.ome" if metadata == "plain" else "t1.ome.tif"
    assert "done earlier" in vbseg("segment", f"in/{member}", *command)

    write(".", 110)
    shutil.copy("t2.ome.tif", "in")
    assert "--overwrite" in vbseg("segment", "in", *command, status=1)
    vbseg("segment", "in", *command, "--overwrite")
    assert summary()["class_1_mean"].tolist() == pytest.approx([100, 100, 110], abs=1)
    Path("in/t1.ome.tif").unlink()
    assert "t1.ome.tif" in vbseg("segment", "in", *command, "--overwrite", status=1)


@pytest.mark.parametrize("metadata", ["each", "companion", "plain"])
def test_one_file_for_each_plane_is_a_volume_in_the_order_of_the_xml(tmp_path, metadata):
    names = [f"{word}.ome.tif" for word in ("one", "two", "three", "four", "five", "six")]
    write_set(tmp_path, [(0.5, list(zip(names, STACK, strict=True)))], metadata=metadata)
    picture = vb.read_picture(tmp_path)
    assert (picture.axes, picture.spacing) == ("ZYX", (2, 0.5, 0.5))
    np.testing.assert_array_equal(picture.data, STACK)


def test_a_missing_companion_is_named(tmp_path):
    write_positions(tmp_path, "companion")
    assert vb.read_picture(tmp_path / "Pos3.ome.tif").spacing == (2, 0.3, 0.3)
    assert vb.list_series(tmp_path / "set.companion.ome") == ["site 0", "site 1", "site 2"]
    (tmp_path / "set.companion.ome").unlink()
    picture = vb.read_picture(tmp_path / "Pos3.ome.tif")
    assert picture.spacing is None and "set.companion.ome" in picture.notes[0]


def in_one_tiff(images):
    with tifffile.TiffWriter("in/w.ome.tif") as writer:
        for number, image in enumerate(images):
            writer.write(image, metadata={"Name": f"A/{number}/0"})


def along_an_axis(images):
    tifffile.imwrite("in/w.tif", images, photometric="minisblack", metadata={"axes": "RYX"})


def in_a_plate(images):
    wells = [{"path": f"A/{number}"} for number in range(len(images))]
    plate = zarr.create_group("in/w.zarr", attributes={"ome": {"plate": {"wells": wells}}})
    for well, image in zip(wells, images, strict=True):
        plate.create_group(well["path"], attributes={"ome": {"well": {"images": [{"path": "0"}]}}})
        write_zarr(f"in/w.zarr/{well['path']}/0", image, "yx")


def in_a_collection(images):
    zarr.create_group("in/w.zarr", attributes={"ome": {"bioformats2raw.layout": 3}})
    for number, image in enumerate(images):
        write_zarr(f"in/w.zarr/{number}", image, "yx")


@pytest.mark.parametrize("write", [in_one_tiff, along_an_axis, in_a_plate, in_a_collection])
def test_every_image_of_a_file_is_solved_unless_some_are_picked(vbseg, write):
    images = np.array([block(level=level) for level in (100, 400, 700)])
    write(images)
    (path,) = Path("in").iterdir()
    np.testing.assert_array_equal(vb.read_picture(path, series=2).data, images[2])
    vbseg("segment", "in", "-o", "out", *QUICK, "--series", vb.list_series(path)[1] or 1)
    assert summary()["output"].tolist() == ["w_s1"]
    assert vbseg("segment", "in", "-o", "out", *QUICK).count("done earlier") == 1
    assert summary()["series"].tolist() == [0, 1, 2]
    assert summary()["class_1_mean"].tolist() == pytest.approx([100, 400, 700], abs=1)
    assert "no series 3" in vbseg("segment", "in", "-o", "other", "--series", "0,3", status=1)


def test_a_thumbnail_is_no_image_of_its_own(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(STACK[0], metadata=None)
        writer.write(STACK[0, :5, :7].astype("u1"), metadata=None, subfiletype=1)
    assert len(vb.list_series(tmp_path / "a.tif")) == 1


@pytest.mark.parametrize(
    ("entries", "spacing", "assumed"),
    [
        ({"axes": "ZYX", "unit": "micron"}, (1, 0.2, 0.2), False),
        ({"axes": "ZYX", "unit": "micron", "spacing": -3}, (3, 0.2, 0.2), False),
        ({"axes": "TYX", "unit": "micron"}, (1, 0.2, 0.2), False),
    ],
)
def test_imagej_leaves_out_a_step_of_one(tmp_path, entries, spacing, assumed):
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(5, 5), metadata=entries)
    picture = vb.read_picture(tmp_path / "a.tif")
    assert (picture.spacing, picture.depth_assumed, picture.notes) == (spacing, assumed, ())


@pytest.mark.parametrize("most_bytes", [100, 10**6])
@pytest.mark.parametrize(("c0", "c1", "dtype"), [(-32768, 1, "int16"), (-1024, 0.5, "float32")])
def test_imagej_values_are_those_that_it_shows(tmp_path, monkeypatch, most_bytes, c0, c1, dtype):
    monkeypatch.setattr("napari_vbseg.files.tiffs.PIECE_BYTES", most_bytes)
    stored = STACK.copy()
    stored[0, 0, :2] = 0, 65535
    entries = {"axes": "ZYX", "cf": 0, "c0": float(c0), "c1": float(c1)}
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, byteorder=">", metadata=entries)
    values = np.asarray(vb.read_picture(tmp_path / "a.tif").data)
    np.testing.assert_array_equal(
        values, (c0 + c1 * stored.astype(float)).astype(dtype), strict=True
    )


@pytest.mark.parametrize("version", ["0.5", "0.6", "0.6.dev3"])
@given(signs=st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_a_zarr_voxel_has_the_size_of_its_scale(tmp_path_factory, version, signs):
    steps = scale(*np.multiply(signs, (2, 0.25, 0.5)).tolist())
    path = write_zarr(tmp_path_factory.mktemp("z") / "a.zarr", STACK, "zyx", steps, version=version)
    picture = vb.read_picture(path)
    assert (picture.axes, picture.spacing, picture.unit) == ("ZYX", (2, 0.25, 0.5), "micrometer")


def test_a_later_zarr_version_is_refused_by_its_number(tmp_path):
    with pytest.raises(vb.InputError, match=r"is OME-Zarr 0\.10"):
        vb.read_picture(write_zarr(tmp_path / "a.zarr", STACK, "zyx", version="0.10"))


@pytest.mark.parametrize("name", ["s_z{}.tif", "s{:+03d}.tif", "scan-1_{:04d}.tif"])
@given(first=st.integers(-5, 3))
def test_slices_may_be_numbered_through_zero(tmp_path_factory, name, first):
    folder = tmp_path_factory.mktemp("slices")
    for number, plane in enumerate(STACK, first):
        tifffile.imwrite(folder / name.format(number), plane)
    np.testing.assert_array_equal(vb.read_picture(folder).data, STACK)


def test_slices_state_their_distance_and_must_agree_in_size(tmp_path):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeZ": 1500, "PhysicalSizeZUnit": "nm"}
    for number, plane in enumerate(STACK, 1):
        tifffile.imwrite(tmp_path / f"s-{number}.ome.tif", plane, metadata=sizes)
    picture = vb.read_picture(tmp_path)
    assert (picture.spacing, picture.depth_assumed) == ((1.5, 0.5, 0.5), False)
    np.testing.assert_array_equal(picture.data, STACK)
    tifffile.imwrite(tmp_path / "s-3.ome.tif", plane, metadata={"PhysicalSizeX": 0.7})
    with pytest.raises(vb.InputError, match=r"s-3\.ome\.tif has another pixel size"):
        vb.read_picture(tmp_path)


def test_a_large_compressed_tiff_can_be_sent_to_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_vbseg.files.tiffs.PIECE_BYTES", 100)
    vb.write_picture(tmp_path / "a.ome.tif", vb.Picture(STACK, "ZYX"))
    write_set(tmp_path, [(0.5, [(f"z{z}.ome.tif", plane) for z, plane in enumerate(STACK)])])
    for name in ("a.ome.tif", "z3.ome.tif"):
        data = vb.read_picture(tmp_path / name).data
        np.testing.assert_array_equal(data[0], STACK[0])
        sent = pickle.dumps(data)
        assert len(sent) < STACK.nbytes
        np.testing.assert_array_equal(pickle.loads(sent), STACK)


def without_own_uuid(path):
    xml = re.sub(r' UUID="[^"]*">', ">", tifffile.tiffcomment(path), count=1)
    tifffile.tiffcomment(path, xml)


def test_a_renamed_file_that_lacks_its_uuid_keeps_its_own_pixels(tmp_path):
    write_positions(tmp_path)
    without_own_uuid(path := (tmp_path / "Pos2.ome.tif").rename(tmp_path / "control.ome.tif"))
    picture = vb.read_picture(path)
    np.testing.assert_array_equal(picture.data, block(5, level=2000))
    assert picture.spacing is None and picture.notes[0].code == "file-not-in-metadata"


@pytest.mark.parametrize("lists_planes", [True, False])
def test_a_renamed_file_of_one_image_keeps_its_calibration(tmp_path, lists_planes):
    write_set(tmp_path, [(0.5, [("a.ome.tif", plane) for plane in STACK])])
    without_own_uuid(path := (tmp_path / "a.ome.tif").rename(tmp_path / "b.ome.tif"))
    if not lists_planes:
        tifffile.tiffcomment(path, re.sub("<TiffData.*</TiffData>", "", tifffile.tiffcomment(path)))
    picture = vb.read_picture(path)
    np.testing.assert_array_equal(picture.data, STACK)
    assert picture.spacing == (2, 0.5, 0.5)


def test_a_missing_well_fails_alone(vbseg):
    plate = zarr.open_group("in/plate.zarr", mode="w")
    plate.attrs["ome"] = {"version": "0.5", "plate": {"wells": [{"path": "A"}, {"path": "B"}]}}
    write_zarr("in/plate.zarr/B", block(), "yx", scale(1, 1))
    vbseg("segment", "in", "-o", "out", *QUICK, status=1)
    assert summary()["status"].tolist() == ["failed", "done"]
