"""Makes the pictures of the README and the tutorials, from the samples."""

import time
from pathlib import Path

import napari
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from qtpy.QtWidgets import QApplication
from skimage.segmentation import find_boundaries

import napari_vbseg as vb
from napari_vbseg.plugin import samples

DOCS = Path(__file__).parent
SIDE, ZOOM, GAP, CAPTION = 200, 2, 8, 34
WINDOW, YELLOW = (1366, 768), (255, 230, 0)
# Rounds of events, in which the window finds its layout.
SETTLING = 30


def grey(image, like):
    low, high = np.quantile(like, (0.001, 0.999))
    return np.dstack([255 * np.clip((image - low) / (high - low), 0, 1)] * 3)


def enlarged(image):
    return image[:SIDE, :SIDE].repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)


def outlined(picture, result):
    edges = find_boundaries(enlarged(vb.measure_objects(result).labels), mode="inner")
    return np.where(edges[..., None], YELLOW, enlarged(picture))


def pairs():
    """Each caption, with a picture before and after."""
    cytoplasm, nuclei = (data[:, 20:] for data, _, _ in samples.two_channels())
    ((tissue, _, _),) = samples.stained_tissue()
    # On a logarithmic scale, the dim parts and their noise can be seen.
    before, after = (
        np.log(np.maximum(own - 0.85 * cytoplasm.min(), 1))
        for own in (cytoplasm, vb.denoise_poisson(cytoplasm).image)
    )
    raw, denoised = grey(before, before), grey(after, before)
    shown = grey(nuclei, nuclei)
    return {
        "Nuclei, counted": (enlarged(shown), outlined(shown, vb.segment(nuclei))),
        "Stained glands, outlined": (
            enlarged(tissue),
            outlined(tissue, vb.segment(tissue, channel_axis=-1)),
        ),
        "Cytoplasm, denoised (log scale)": (enlarged(raw), enlarged(denoised)),
    }


def before_and_after():
    columns, step = pairs(), ZOOM * SIDE + GAP
    sheet = Image.new("RGB", (len(columns) * step - GAP, CAPTION + 2 * step - GAP), "white")
    for column, (caption, pair) in enumerate(columns.items()):
        font = ImageFont.load_default(22)
        ImageDraw.Draw(sheet).text((column * step + 4, 4), caption, "black", font)
        for row, picture in enumerate(pair):
            corner = column * step, CAPTION + row * step
            sheet.paste(Image.fromarray(picture.astype(np.uint8)), corner)
    sheet.save(DOCS / "before-after.png", optimize=True)


def settle(guide):
    idle = 0
    while idle < SETTLING:
        QApplication.processEvents()
        time.sleep(0.02)
        idle = 0 if guide.running else idle + 1


def press(guide, button):
    button.native.click()
    settle(guide)


def count_cells(guide):
    guide.turn_to("Correct")
    press(guide, guide.solver.run_button)


def sign_off(guide):
    guide.segment.materials.value = 2
    guide.turn_to("Measure")
    guide.measure.part.section.expand(animate=False)
    limits = guide.measure.part.limits.numbers
    limits["max_porosity"].value, limits["max_defect"].value = "5", "100"
    press(guide, guide.solver.run_button)


def screenshot(name, goal, steps):
    viewer = napari.Viewer()
    viewer.window.resize(*WINDOW)
    _, guide = viewer.window.add_plugin_dock_widget("napari-vbseg", "Start here")
    settle(guide)
    guide.goal.value = goal
    press(guide, guide.sample_button)
    steps(guide)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
    picture.convert("RGB").save(DOCS / name, optimize=True)
    viewer.close()


if __name__ == "__main__":
    before_and_after()
    screenshot("tutorial-objects.png", "Count cells", count_cells)
    screenshot("tutorial-porosity.png", "Inspect a part", sign_off)
