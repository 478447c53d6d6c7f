"""A batch loses nothing and duplicates nothing, whatever happens to its folders."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import tifffile
from ome_sets import QUICK, block

import napari_vbseg as vb
from napari_vbseg.cli import solvers
from napari_vbseg.workflow import processes
from napari_vbseg.workflow.products import products_of

RELEASED = Path(__file__).parent / "batches" / "version-1"
# The time of the input from which that folder was made. git does not keep it.
RELEASED_AT = 1_700_000_000


def outputs(folder="out"):
    return pd.read_csv(f"{folder}/summary.csv")["output"].tolist()


def contents(*paths):
    return [Path(path).read_bytes() for path in paths]


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("a_restored.ome.tif", []),
        ("a_labels.ome.tif", ["--scribbles"]),
        ("a_contours.ome.tif", ["--mask"]),
        ("a_variance.ome.tif", ["--psf"]),
    ],
)
def test_overwriting_spares_every_file_that_the_run_reads(vbseg, name, option):
    tifffile.imwrite("in/a.tif", block())
    tifffile.imwrite(f"in/{name}", np.pad(np.ones((2, 2), "u1"), 15))
    before = contents(f"in/{name}")
    arguments = [*option, f"in/{name}", "--classes", 2, "--overwrite"]
    assert "this run reads" in vbseg("segment", "in", "-o", "in", *arguments, status=1)
    assert contents(f"in/{name}") == before


def test_an_earlier_result_that_serves_as_the_mask_is_not_removed(vbseg):
    tifffile.imwrite("in/a.tif", block())
    vbseg("segment", "in", "-o", "out", *QUICK, "--objects")
    masked = "--mask", "out/a_objects.ome.tif", "--overwrite"
    assert "this run reads" in vbseg("denoise", "in", "-o", "out", *masked, status=1)
    assert Path("out/a_objects.ome.tif").exists()


def test_a_recipe_is_replayed_into_its_own_folder_but_not_changed(vbseg):
    tifffile.imwrite("in/a.tif", block())
    vbseg("segment", "in", "-o", "out", *QUICK)
    replay = "segment", "in", "-o", "out", "--recipe", "out/a_recipe.json", "--overwrite"
    before = contents("out/a_recipe.json")
    assert "done earlier" in vbseg(*replay[:-1])
    vbseg(*replay)
    assert "done earlier" in vbseg(*replay[:-1])
    assert "this run reads" in vbseg(*replay, "--classes", 3, status=1)
    assert contents("out/a_recipe.json") == before


@pytest.mark.parametrize(
    ("move", "old", "new", "inputs", "results"),
    [
        (shutil.move, "p", "q", "q/in", "q/out"),
        (shutil.move, "p/in", "p/raw", "p/raw", "p/out"),
        (shutil.move, "p/out", "results", "p/in", "results"),
        (
            lambda old, new: shutil.copytree(old, new, copy_function=shutil.copy),
            "p",
            "q",
            "q/in",
            "q/out",
        ),
    ],
    ids=["project", "inputs", "results", "copy"],
)
def test_a_moved_folder_resumes(vbseg, move, old, new, inputs, results):
    Path("p/in").mkdir(parents=True)
    for seed in range(2):
        tifffile.imwrite(f"p/in/a{seed}.tif", block(seed=seed))
    vbseg("segment", "p/in", "-o", "p/out", *QUICK)
    move(old, new)
    assert vbseg("segment", inputs, "-o", results, *QUICK).count("done earlier") == 2
    vbseg("denoise", inputs, "-o", results, "--overwrite")
    assert outputs(results) == ["a0", "a1"]


def test_a_namesake_of_a_deleted_input_does_not_take_its_results(vbseg):
    tifffile.imwrite("in/a.tif", block())
    vbseg("segment", "in", "-o", "out", *QUICK)
    before = contents("out/a_restored.ome.tif")
    Path("in").rename("day2")
    tifffile.imwrite("day2/a.tif", block(seed=1))
    vbseg("segment", "day2", "-o", "out", *QUICK, "--overwrite")
    assert sorted(outputs()) == ["a", "day2_a"] and contents("out/a_restored.ome.tif") == before


def test_a_folder_of_the_first_release_resumes_and_opens(vbseg, model):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    os.utime("in/a.tif", (RELEASED_AT,) * 2)
    before = pd.read_csv("out/summary.csv")
    command = "segment", "in", "-o", "out", *QUICK, "--objects", "--spacing", "0.5,0.5"
    assert "done earlier" in vbseg(*command)
    assert pd.read_csv("out/summary.csv").equals(before)
    (objects,) = model.open("out/a_objects.ome.tif", plugin="napari-vbseg")
    assert type(objects).__name__ == "Labels" and objects.scale.tolist() == [0.5, 0.5]
    assert vb.read_metadata("out/a_labels.ome.tif")["recipe"]["options"]["n_classes"] == 2


def test_no_file_of_other_settings_stays_beside_a_new_one(vbseg):
    tifffile.imwrite("in/a.tif", block())
    vbseg("segment", "in", "-o", "out", *QUICK, "--objects")
    Path("out/a_objects.csv").unlink()
    again = "segment", "in", "-o", "out", *QUICK, "--min-size", 300, "--zarr"
    assert "a_objects.ome.tif already exists" in vbseg(*again, status=1)
    vbseg(*again, "--overwrite")
    assert [path.name for path in sorted(Path("out").glob("a_objects*"))] == [
        "a_objects.csv",
        "a_objects.ome.zarr",
    ]
    assert "done earlier" not in vbseg(
        "segment", "in", "-o", "out", *QUICK, "--objects", "--overwrite"
    )
    assert pd.read_csv("out/summary.csv")["objects"].tolist() == [1]
    assert not Path("out/a_objects.ome.zarr").exists()


def test_results_beside_the_slices_are_no_change_to_them(vbseg):
    for z, plane in enumerate(block(5)):
        tifffile.imwrite(f"in/{z}.tif", plane)
    for folder in ("in", "."):
        vbseg("denoise", "in", "--slices", "-o", folder)
        assert "done earlier" in vbseg("denoise", "in", "--slices", "-o", folder)
    tifffile.imwrite("in/2.tif", block(seed=9))
    assert "--overwrite" in vbseg("denoise", "in", "--slices", "-o", ".", status=1)


def test_an_output_that_cannot_be_written_is_refused_in_a_sentence(vbseg):
    tifffile.imwrite("in/a.tif", block())
    Path("out").mkdir()
    Path("out/.vbseg").touch()
    for folder in ("out", "in/a.tif/out"):
        assert "Nothing can be written" in vbseg("denoise", "in", "-o", folder, status=2)


def test_it_starts_with_nowhere_to_keep_compiled_code(tmp_path):
    """A file stands wherever a cache would be made, which stops root too."""
    copy = tmp_path / "napari_vbseg"
    shutil.copytree(Path(vb.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [copy, *filter(Path.is_dir, copy.rglob("*"))]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    names = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    code = "from napari_vbseg import backend as c; print(c.__file__, c.fast_exp(0.0))"
    environment = os.environ | names | {"PYTHONPATH": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said.startswith(str(copy)) and said.endswith(" 1.0\n")


@pytest.mark.parametrize("change", ["copy", "rename"])
def test_a_copied_or_renamed_input_is_counted_once(vbseg, change):
    tifffile.imwrite("in/a.tif", block())
    tifffile.imwrite("mask.tif", np.ones((32, 32), "u1"))
    vbseg("segment", "in", "-o", "out", *QUICK, "--mask", "mask.tif")
    new = Path("a.tif" if change == "copy" else "b.tif")
    (shutil.copyfile if change == "copy" else shutil.move)("in/a.tif", new)
    shutil.copyfile("mask.tif", "copy.tif")
    assert "done earlier" in vbseg("segment", new, "-o", "out", *QUICK, "--mask", "copy.tif")
    assert pd.read_csv("out/summary.csv")[["input", "output"]].values.tolist() == [[new.name, "a"]]


def test_removed_results_are_named(vbseg):
    tifffile.imwrite("in/a.tif", block())
    vbseg("segment", "in", "-o", "out", *QUICK, "--objects")
    assert "a_objects.csv" in vbseg("deconvolve", "in", "-o", "out", "--fwhm", 2, "--overwrite")


def test_a_file_that_gains_a_series_leaves_no_old_result(vbseg):
    for count in (1, 2):
        with tifffile.TiffWriter("in/a.ome.tif") as writer:
            for seed in range(count):
                writer.write(block(seed=seed))
        vbseg("segment", "in", "-o", "out", *QUICK, "--overwrite")
    assert sorted(path.name[:4] for path in Path("out").glob("*labels*")) == ["a_s0", "a_s1"]


def test_a_folder_in_the_place_of_the_summary_is_left_alone(vbseg):
    tifffile.imwrite("in/a.tif", block())
    Path("out/summary.csv").mkdir(parents=True)
    assert "summary-2.csv" in vbseg("segment", "in", "-o", "out", *QUICK)


def test_images_that_are_solved_side_by_side_give_the_same_files(vbseg, monkeypatch):
    for number in range(4):
        tifffile.imwrite(f"in/{number}.tif", np.roll(block(), number, axis=0))
    Path("in/4.tif").write_bytes(b"no image")
    vbseg("segment", "in", "-o", "alone", *QUICK, "--objects", status=1)
    monkeypatch.setattr(processes, "INPUTS_PER_PROCESS", 1)
    monkeypatch.setattr(processes, "most_threads", lambda: 2)
    # Only another process can still read an image.
    monkeypatch.setattr("napari_vbseg.workflow.runner.picture_from", None)
    assert "4 done, 1 failed" in vbseg("segment", "in", "-o", "out", *QUICK, "--objects", status=1)
    for name in ("summary.csv", "3_objects.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(f"alone/{name}"), pd.read_csv(f"out/{name}"))


def test_a_second_interrupt_leaves_no_process_behind(vbseg, monkeypatch):
    def interrupted(pool, cancel_futures):
        workers.extend(set(multiprocessing.active_children()) - others)
        raise KeyboardInterrupt

    workers, others = [], set(multiprocessing.active_children())
    for name in "ab":
        tifffile.imwrite(f"in/{name}.tif", block())
    monkeypatch.setattr(processes, "INPUTS_PER_PROCESS", 1)
    monkeypatch.setattr(processes, "most_threads", lambda: 2)
    monkeypatch.setattr(processes.ProcessPoolExecutor, "shutdown", interrupted)
    monkeypatch.setattr("napari_vbseg.cli.solvers._followed", Mock(side_effect=KeyboardInterrupt))
    vbseg("segment", "in", "-o", "out", *QUICK, status=130)
    assert workers and all(wait([own.sentinel], 60) for own in workers)


@pytest.mark.skipif(sys.platform == "win32", reason="It cannot hold a signal back.")
def test_an_interrupt_does_not_break_into_a_process_that_is_starting(vbseg, monkeypatch, capfd):
    def interrupting(*arguments):
        for worker in set(multiprocessing.active_children()) - others:
            os.kill(worker.pid, signal.SIGINT)
        return followed(*arguments)

    others, followed = set(multiprocessing.active_children()), solvers._followed
    for name in "ab":
        tifffile.imwrite(f"in/{name}.tif", block())
    monkeypatch.setattr(processes, "INPUTS_PER_PROCESS", 1)
    monkeypatch.setattr(processes, "most_threads", lambda: 2)
    monkeypatch.setattr(solvers, "_followed", interrupting)
    # Only another process can still read an image.
    monkeypatch.setattr("napari_vbseg.workflow.runner.picture_from", None)
    assert "2 done" in vbseg("segment", "in", "-o", "out", *QUICK)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no such names.")
def test_a_name_in_another_encoding_is_reported_and_summarised(vbseg):
    tifffile.imwrite(os.fsdecode("in/Müller.tif".encode("latin-1")), block())
    assert "M?ller.tif: done" in vbseg("segment", "in", "-o", "out", *QUICK, "--report")
    assert outputs() == ["M?ller"]


def test_porosity_from_before_inclusions_were_measured_is_finished(vbseg, monkeypatch):
    def first_release(*arguments):
        return {k: own for k, own in products_of(*arguments).items() if k != "inclusions.csv"}

    tifffile.imwrite("in/a.tif", block())
    command = "segment", "in", "-o", "out", *QUICK, "--porosity"
    with monkeypatch.context() as patch:
        patch.setattr("napari_vbseg.workflow.runner.products_of", first_release)
        vbseg(*command)
    assert "done earlier" in vbseg(*command)
    vbseg(*command, "--overwrite")
    assert Path("out/a_inclusions.csv").exists()
