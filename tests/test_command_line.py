"""The batch commands, on files as users have them."""

import subprocess
import sys

import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_vbseg as vb
from napari_vbseg import phantoms

PSF = vb.gaussian_psf(1.2)
SCENE = phantoms.simulate(phantoms.pores((68, 76), 0.1, radii=(3, 5), seed=1), PSF, 0.05)
GREY = np.round(50 + 150 * SCENE.image).astype(np.uint16)
QUICK = ["--classes", "2", "--fwhm", "2.83"]


def summary(folder="out"):
    return pd.read_csv(f"{folder}/summary.csv")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_folder_with_strays_and_a_truncated_file(vbseg, tmp_path):
    np.save("in/scan 10.npy", GREY)
    imageio.imwrite("in/scan 2.PNG", GREY, extension=".png")
    metadata = {"axes": "YX", "unit": "um"}
    tifffile.imwrite("in/=é[bold].tif", GREY, imagej=True, resolution=(2, 2), metadata=metadata)
    (tmp_path / "in/cut.tif").write_bytes((tmp_path / "in/=é[bold].tif").read_bytes()[:3000])
    (tmp_path / "in/run.log").write_text("not an image")
    measuring = ["--object-classes", "1", "--report", "--probabilities", "--name", "+pore"]
    output = vbseg("segment", "in", "-o", "out", *QUICK, *measuring, status=1)
    assert "run.log" in output and "=é[bold].tif: done" in output

    table = summary().set_index("input")
    assert list(table.index) == ["'=é[bold].tif", "cut.tif", "scan 2.PNG", "scan 10.npy"]
    assert "cut short" in table.loc["cut.tif", "message"]
    done = table[table["status"] == "done"]
    np.testing.assert_allclose(done["porosity_total"], np.mean(SCENE.labels == 1), rtol=0.15)
    assert list(done["class_1_name"]) == ["'+pore"] * 3
    labels = vb.read_picture("out/=é[bold]_labels.ome.tif")
    assert (labels.spacing[1:], labels.unit) == ((0.5, 0.5), "micrometer")
    assert np.mean(labels.data != SCENE.labels) < 0.01
    areas = pd.read_csv("out/=é[bold]_objects.csv")["area"]
    assert areas.sum() == np.sum(labels.data == 1) / 4
    assert imageio.imread("out/scan 2_overlay.png").shape == (60, 3 * 68, 3)
    assert tifffile.imread("out/scan 10_probabilities.ome.tif").sum(0) == pytest.approx(1, 1e-5)
    assert "<svg" in (tmp_path / "out/scan 2_report.html").read_text(encoding="utf-8")


def test_nothing_is_overwritten_unasked(vbseg, tmp_path):
    np.save("in/a.npy", GREY)
    vbseg("segment", "in", "-o", "in", *QUICK)
    before = contents(tmp_path / "in")
    assert "done earlier" in vbseg("segment", "in", "-o", "in", *QUICK)
    assert contents(tmp_path / "in") == before

    (tmp_path / "in/summary.csv").write_text("my remarks")
    assert "--overwrite" in vbseg("deconvolve", "in", "-o", "in", "--fwhm", "3", status=1)
    after = contents(tmp_path / "in")
    assert after.pop("summary.csv") == b"my remarks" and b"failed" in after.pop("summary-2.csv")
    assert after.items() <= before.items()
    vbseg("deconvolve", "in", "-o", "in", "--fwhm", "3", "--overwrite")
    assert vb.load_recipe("in/a_recipe.json").solver == "deconvolve"
    assert not (tmp_path / "in/a_labels.ome.tif").exists()
    assert "1 done" in vbseg("deconvolve", "in", "-o", "elsewhere", "--fwhm", "3")


def test_the_summary_and_the_names_outlast_later_batches(vbseg, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "in/bad.npy").write_text("broken")
    for folder in ("in", "more"):
        np.save(f"{folder}/x.npy", GREY)
    vbseg("segment", "in", "-o", "out", *QUICK, "--object-classes", "1", status=1)
    assert "done earlier" in vbseg("segment", "in/x.npy", "more", "-o", "out", *QUICK)
    table = summary()
    assert table["output"].fillna("").tolist() == ["", "x", "more_x"]
    assert table["objects"][1] > 3 and table["status"][0] == "failed"


def test_inputs_of_one_name_get_their_own_results(vbseg):
    np.save("in/a.npy", GREY)
    tifffile.imwrite("in/A.tif", GREY + 1000)
    vbseg("deconvolve", "in", "-o", "out", "--psf", "none", "--zarr")
    means = [vb.read_picture(f"out/{x}_restored.ome.zarr").data.mean() for x in ("a_npy", "A_tif")]
    assert np.array(means) == pytest.approx([GREY.mean(), GREY.mean() + 1000], abs=1)


KILLED_MID_WRITE = """
import os, sys, tifffile
from napari_vbseg.cli import app

write, calls = tifffile.imwrite, []

def half_written(path, *arguments, **keywords):
    write(path, *arguments, **keywords)
    calls.append(path)
    if len(calls) == 6:
        os.truncate(path, os.path.getsize(path) // 2)
        assert not {"qtpy", "napari", "PyQt6"} & set(sys.modules)
        os._exit(9)

tifffile.imwrite = half_written
app(sys.argv[1:])
"""


def test_a_batch_killed_mid_write_leaves_only_whole_files_and_resumes(vbseg, tmp_path):
    for number in range(3):
        np.save(f"in/{number}.npy", GREY + number)
    arguments = ["segment", "in", *QUICK, "-o"]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_MID_WRITE, *arguments, "out"], capture_output=True
    )
    assert killed.returncode == 9, killed.stdout
    left = {path.name: tifffile.imread(path) for path in (tmp_path / "out").rglob("*.tif")}
    assert len(left) == 5 and not (tmp_path / "out/1_recipe.json").exists()

    assert vbseg(*arguments, "out").count("done earlier") == 1
    vbseg(*arguments, "whole")
    assert contents(tmp_path / "out").keys() == contents(tmp_path / "whole").keys()
    for path in (tmp_path / "whole").glob("*.tif"):
        np.testing.assert_array_equal(tifffile.imread(path), tifffile.imread(f"out/{path.name}"))
    assert summary().equals(summary("whole"))
    assert not list((tmp_path / "out").rglob("*.partial"))


def test_a_raw_volume_and_a_folder_of_slices_give_the_same_result(vbseg, tmp_path):
    volume = np.array([np.roll(GREY[:24, :28], shift, 0) for shift in range(11)])
    (tmp_path / "part.vol").write_bytes(b"header" + volume.astype(">u2").tobytes())
    for number, plane in enumerate(volume, start=1):
        tifffile.imwrite(f"in/slice{number}.tif", plane)
    common = ["deconvolve", "-o", "out", "--fwhm", "1.5,2,2", "--spacing", "30,10,10"]
    raw = [
        "part.vol",
        "--raw-type",
        "uint16",
        "--byte-order",
        "big",
        "--header",
        "6",
        "--raw-shape",
    ]
    assert "would fit 11 slices" in vbseg(*common, *raw, "12,24,28", status=1)
    vbseg(*common, *raw, "11x24x28")
    vbseg(*common, "in", "--slices")
    one, other = (vb.read_picture(f"out/{stem}_restored.ome.tif") for stem in ("part", "in"))
    assert (one.axes, one.spacing, one.unit) == ("ZYX", (30, 10, 10), "micrometer")
    np.testing.assert_array_equal(one.data, other.data)
    assert list(summary()["input"]) == ["in", "part.vol"]


def test_time_and_channels_keep_their_axes_and_their_flux(vbseg):
    counts = np.random.default_rng(0).poisson(
        np.array([[2, 20], [6, 40]])[..., None, None], (2, 2, 30, 34)
    )
    np.save("in/movie.npy", counts)
    assert "Give the axes" in vbseg("denoise", "in", "-o", "out", status=1)
    vbseg("denoise", "in", "-o", "out", "--axes", "tcyx")
    restored = vb.read_picture("out/movie_restored.ome.tif")
    assert restored.axes == "TCYX"
    np.testing.assert_allclose(restored.data.mean(axis=(2, 3)), counts.mean(axis=(2, 3)), 0.01)
    assert summary()[["time", "channel"]].values.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_frames_are_denoised_together_on_request(vbseg):
    counts = np.random.default_rng(0).poisson(5, (6, 24, 24))
    np.save("in/movie.npy", counts)
    vbseg("denoise", "in/movie.npy", "-o", "out", "--axes", "tyx", "--across-time")
    restored = vb.read_picture("out/movie_restored.ome.tif").data
    np.testing.assert_allclose(restored, vb.denoise_poisson(counts).image, 1e-5)
    assert vb.load_recipe("out/movie_recipe.json").across_time


def test_what_myopic_learnt_serves_deconvolve(vbseg):
    np.save("in/a.npy", GREY)
    vbseg("myopic", "in", "-o", "out", "--learnt")
    assert vb.psf_fwhm(tifffile.imread("out/a_psf.ome.tif")) == pytest.approx([2.83] * 2, rel=0.15)
    vbseg("deconvolve", "in", "-o", "recipe", "--recipe", "out/a_learnt_recipe.json")
    vbseg("deconvolve", "in", "-o", "psf", "--psf", "out/a_psf.ome.tif")
    for folder in ("recipe", "psf"):
        found, first = (tifffile.imread(f"{own}/a_restored.ome.tif") for own in (folder, "out"))
        assert np.abs(found - first).mean() < 0.5
    assert "is for `vbseg myopic`" in vbseg(
        "segment", "in", "-o", "x", "--recipe", "out/a_recipe.json", status=2
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("segment --classes 900", "from 1 to 16"),
        ("segment --spacing 1;2", "--spacing must be numbers"),
        ("segment --spacing 1,1 --unit furlong", "--unit must be a length"),
        ("segment --axes ZYY", "axes 'ZYY'"),
        ("segment --psf missing.tif", "missing.tif does not exist"),
        ("segment --mask missing.png", "missing.png does not exist"),
        ("deconvolve", "--psf or --fwhm"),
        ("denoise --raw-type uint8", "both --raw-shape and --raw-type"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(vbseg, tmp_path, arguments, message):
    assert message in vbseg(*arguments.split(), "in", "-o", "out", status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("count", [[], ["--classes", "2"]])
def test_an_image_of_one_material_has_no_objects_and_no_pores(vbseg, count):
    np.save("in/plain.npy", np.random.default_rng(0).normal(100, 5, (60, 60)))
    vbseg("segment", "in", "-o", "out", "--objects", "--report", *count)
    assert summary()[["objects", "porosity_total"]].values.tolist() == [[0, 0]]


def test_reports_for_a_series_with_an_empty_time_point(vbseg, tmp_path):
    np.save("in/series.npy", [GREY, np.full(GREY.shape, np.nan), GREY])
    vbseg("segment", "in", "-o", "out", "--axes", "TYX", "--report", *QUICK)
    assert list(summary()["time"]) == [0, 2]
    reports = [(tmp_path / f"out/series_report_t{t}_c0.html").read_bytes() for t in range(3)]
    assert [b"all masked or missing" in own for own in reports] == [False, True, False]


def test_wrong_sizes_are_refused_before_any_file_is_solved(vbseg, tmp_path):
    np.save("in/scan.npy", GREY)
    sizes = ["--min-size", "10", "--max-size", "5"]
    assert "larger than" in vbseg("segment", "in", "-o", "out", *sizes, status=2)
    assert not (tmp_path / "out").exists()


def test_a_spacing_for_y_and_x_keeps_the_files_depth(vbseg):
    stack = vb.Picture(np.array([GREY[:20, :20]] * 5), "ZYX", (0.003, 0.001, 0.001), "millimeter")
    vb.write_picture("in/stack.ome.tif", stack)
    vbseg("denoise", "in", "-o", "out", "--spacing", "0.5,0.5")
    assert vb.read_picture("out/stack_restored.ome.tif").spacing == pytest.approx((3, 0.5, 0.5))


def test_a_gap_in_one_channel_leaves_its_objects_means_finite(vbseg):
    channels = np.array([GREY, GREY], float)
    channels[1, ::5, ::5] = np.nan
    np.save("in/pair.npy", channels)
    vbseg("segment", "in", "-o", "out", "--axes", "CYX", "--share-labels", "--objects", *QUICK)
    table = pd.read_csv("out/pair_objects.csv").nlargest(1, "area")
    np.testing.assert_allclose(table["intensity_raw_channel_1"], table["intensity_raw"], rtol=0.01)
