"""The time of a widget, a command and a folder, beside a function or a script that does as much."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tifffile
from common import in_fresh_process, main, print_table, timed
from speed import scene_of

import napari_vbseg as vb

FOLDER_SIZE = 200
# What a user would write in place of the command.
SCRIPT = """
import sys, pathlib, numpy, tifffile
from skimage import filters, restoration
bell = numpy.exp(-numpy.arange(-7, 8, dtype="f4") ** 2 / 8)
for path in pathlib.Path(sys.argv[1]).iterdir():
    image = restoration.richardson_lucy(tifffile.imread(path), numpy.outer(bell, bell) / 25, 50)
    labels = numpy.digitize(image, filters.threshold_multiotsu(image)).astype("u1")
    tifffile.imwrite(path.parents[1] / path.name, labels)
"""


def widget_case(name, function, side):
    import napari
    from qtpy.QtCore import QEventLoop, QTimer

    from napari_vbseg.plugin.warm_up import warm_up

    image, viewer = scene_of((side, side))[1].image + 0.3, napari.Viewer()
    image = (100 * image.clip(0)).round().astype("u2")
    viewer.add_image(image)
    opening, (_, widget) = timed(viewer.window.add_plugin_dock_widget, "napari-vbseg", name)
    warm_up().join()
    function(image[:32, :32])
    pictures, loop, timer = [], QEventLoop(), QTimer()
    viewer.layers.events.inserted.connect(lambda: pictures.append(time.perf_counter()))
    timer.timeout.connect(lambda: widget.running or loop.quit())
    start = time.perf_counter()
    widget.run_button.native.click()
    timer.start(20)
    loop.exec()
    last = time.perf_counter() - start
    viewer.close()
    return f"{name}, {side}²", opening, pictures[0] - start, last, last / timed(function, image)[0]


def widgets(options):
    functions = {
        "Restore and segment": vb.segment,
        "Deconvolve": vb.deconvolve_myopic,
        "Denoise (Poisson)": vb.denoise_poisson,
    }
    rows = [
        in_fresh_process(widget_case, *own, side)
        for own in functions.items()
        for side in (256, 1024)
    ]
    header = ["Seconds to open", "to the first picture", "to the last", "Over the function's"]
    print_table(["Widget, nothing given", *header], rows)


def command_case(side, count):
    def seconds(*arguments):
        return timed(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)[
            0
        ]

    with tempfile.TemporaryDirectory() as folder:
        images = Path(folder) / "images"
        images.mkdir()
        for seed in range(count):
            tifffile.imwrite(images / f"{seed}.tif", scene_of((side, side), seed)[1].image + 0.3)
        ours = seconds("-m", "napari_vbseg.cli", "segment", images, "-o", Path(folder) / "results")
        return f"{count} of {side}²", ours, ours / seconds("-c", SCRIPT, images)


def commands(options):
    rows = [command_case(*own) for own in ((256, 1), (1024, 1), (256, FOLDER_SIZE))]
    print_table(["`vbseg segment`, images", "Seconds", "Over the script's"], rows)


if __name__ == "__main__":
    main(__doc__, widgets, commands)
