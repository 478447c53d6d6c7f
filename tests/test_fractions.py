"""Partial-volume fractions, against scenes that were drawn on a finer grid."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import napari_vbseg as vb
from napari_vbseg import phantoms

PSF = vb.gaussian_psf(0.9)


def imaged(fine, noise=0.03):
    classes, side = fine.max(), len(fine) // 4
    cells = [(fine == k + 1).reshape(side, 4, side, 4).mean(axis=(1, 3)) for k in range(classes)]
    image = ndimage.convolve(np.tensordot(np.linspace(0, 1, classes), cells, 1), PSF)
    return image + np.random.default_rng(0).normal(0, noise, image.shape), np.array(cells)


@cache
def mosaic(classes):
    return imaged(phantoms.mosaic((384, 384), classes, 18, seed=classes))


@pytest.mark.parametrize("classes", [2, 3])
def test_fractions_are_nearer_the_truth_than_labels_and_sum_to_one(classes):
    image, truth = mosaic(classes)
    mask = np.indices(image.shape)[0] > 10
    result = vb.segment(1e5 + 100 * image, PSF, n_classes=classes, mask=mask)
    drawn = result.labels == np.arange(1, classes + 1)[:, None, None]
    ours, theirs = (np.std((own - truth)[:, mask]) for own in (result.fractions, drawn))
    assert ours < 0.7 * theirs and result.fractions.min() >= 0
    np.testing.assert_allclose(result.fractions.sum(axis=0), mask, atol=1e-5)


def test_a_gap_too_thin_for_a_label_keeps_its_volume():
    fine = np.full((320, 320), 2)
    fine[:, :100], fine[161:163, 160:280] = 1, 1
    image, truth = imaged(fine, 0.01)
    result, gap = vb.segment(image, PSF, n_classes=2), np.s_[34:46, 36:74]
    assert result.fractions[0][gap].sum() == pytest.approx(truth[0][gap].sum(), rel=0.2)


def test_lazy_results_have_the_same_fractions(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_vbseg.methods.segmentation.fractions.BLOCK_VOXELS", 48**2)
    image, truth = mosaic(2)
    lazy = vb.segment(image, PSF, n_classes=2, tile_shape=(48, 96), store=tmp_path / "tiles")
    assert lazy.fractions.npartitions == 4 and np.std(lazy.fractions.compute() - truth) < 0.035
