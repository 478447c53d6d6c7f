"""Fit the weights of equation 31 to the outlined nuclei that are kept for tuning."""

import numpy as np
from common import in_parallel, main
from real_images import nuclei_paths, segmented, stained_paths, tiff_paths, with_truth
from scipy import ndimage
from scipy.optimize import minimize

from napari_vbseg.core.statistics import weighted_quantile
from napari_vbseg.measure.objects.basins import depths
from napari_vbseg.measure.objects.splitting import WEIGHTS, Graph

RIDGE = 1.0


def examples(result, truth):
    """The evidence for each pair that is met while basins are joined as the truth says."""
    inside, spacing = (
        ndimage.binary_fill_holes(np.isin(result.labels, result.object_classes)),
        np.ones(2),
    )
    clumps, count = ndimage.label(inside)
    radii = ndimage.maximum(depths(clumps, spacing), clumps, np.arange(count) + 1)
    radius, grey = weighted_quantile(radii, [0.5])[0], result.in_grey().image
    relief = (grey - grey[~inside].mean()) / (grey[inside].mean() - grey[~inside].mean())
    basins, graph = Graph.of(clumps, spacing, relief, radius, no_neck=2.0)
    truth, rows = np.unique(truth, return_inverse=True)[1].reshape(truth.shape), {}
    while True:
        votes = np.zeros((len(graph.owners), truth.max() + 1))
        np.add.at(votes, (graph.owners[basins], truth), 1)
        (one, other), evidence = votes.argmax(axis=1)[graph.pairs], graph.evidence(radius)
        odds, is_known = evidence @ WEIGHTS, (one > 0) & (other > 0)
        joins = np.where(is_known, one == other, odds > 0)
        # A pair is an example once it is the likeliest partner of both, or is left over at the end.
        met = graph.best_pairs(odds) if joins.any() else np.arange(len(odds))
        chosen = graph.best_pairs(np.where(joins, odds, -np.inf))
        for pair in np.union1d(met, chosen[joins[chosen]]):
            if is_known[pair]:
                rows[tuple(evidence[pair])] = joins[pair]
        if not joins.any():
            # Crowded images have most of the pairs, but count only by the root of their number.
            return [(*row, same, max(truth.max(), 15) ** -0.5) for row, same in rows.items()]
        graph = graph.joined(chosen[joins[chosen]])


def fitted(rows):
    evidence, (same, weights) = rows[:, :-2], rows[:, -2:].T
    penalty, signs = RIDGE * evidence.var(axis=0), 2 * same - 1

    def cost(w):
        return np.logaddexp(0, -signs * (evidence @ w)) @ weights / weights.mean() + penalty @ w**2

    return minimize(cost, WEIGHTS).x


def case(path):
    image, truth = with_truth(path)
    return examples(segmented(image), truth)


def weights(options):
    options.tuning = True
    paths = nuclei_paths(options) + stained_paths(options) + tiff_paths(options, "nuclei2d-ctc")
    rows = np.array([row for own in in_parallel(case, [(path,) for path in paths]) for row in own])
    print(f"{len(rows)} pairs give the weights", fitted(rows).round(1))


if __name__ == "__main__":
    main(__doc__, weights, need_data=[weights])
