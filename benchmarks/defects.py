"""Porosity and cracks in simulated scans with beam hardening, rings and streaks."""

import numpy as np
from common import in_parallel, main, print_table
from ct_scans import CRACK, PORE, varied_scan
from measurement import seeds
from scipy import ndimage
from skimage.filters import threshold_multiotsu

import napari_vbseg as vb

SCANS = 60


def iso_50(image, part, has_insert):
    """Halfway between the greys of air and metal, within the true part."""
    cuts = threshold_multiotsu(image, 2 + has_insert)
    air, metal = (np.median(image[np.digitize(image, cuts) == k]) for k in (0, 1))
    inside = part.fractions[1:].sum(axis=0) > 0.99
    return np.sum(image[inside] < (air + metal) / 2) / part.fractions[1:].sum()


def scan_case(seed, sound):
    """Every other porous part also has a crack that is 0.6 voxels wide."""
    part, scan = varied_scan(seed, sound=sound, crack=0.6 * (seed % 2) * (not sound))
    result = vb.measure_porosity(vb.segment(scan.image))
    labels, table = result.pores.labels, result.pores.table
    true = ndimage.binary_dilation(part.fractions[PORE:].sum(axis=0) > 0)
    near = ndimage.maximum_filter(labels, 3)
    # Pores just over the stated limit, which are the hardest that it promises.
    small = part.pores[abs(part.pores[:, 3] / (result.detection_limit or np.inf) - 1.1) < 0.1]
    row = {
        "true": scan.porosity,
        "total": result.total,
        "low": result.interval[0],
        "high": result.interval[1],
        "peer": iso_50(scan.image, part, part.fractions[2].any()),
        "false": len(table) - np.count_nonzero(np.unique(labels[true])),
        "limit": result.detection_limit,
        "small": len(small),
        "found": np.count_nonzero(near[tuple(np.round(small[:, :3]).astype(int).T)]),
    }
    if (crack := part.fractions[CRACK] > 0.25).any():
        counts = np.bincount(near[crack], minlength=2)[1:]
        best = table.iloc[counts.argmax()]
        row |= {"extent": counts.max() / crack.sum(), "opening": best["opening"]}
    return row


def artefacts(options):
    rows = in_parallel(scan_case, [(seed, False) for seed in seeds(options, SCANS)])
    got = {name: np.array([row[name] for row in rows if name in row]) for name in rows[1]}
    errors = {"ISO-50": got["peer"] / got["true"] - 1, "VBSeg": got["total"] / got["true"] - 1}
    print_table(
        ["Method", "Median error, %", "Within 3%", "Worst error, %"],
        [
            (name, 100 * np.median(own), np.sum(abs(own) <= 0.03), 100 * abs(own).max())
            for name, own in errors.items()
        ],
    )
    covered = (got["low"] <= got["true"]) & (got["true"] <= got["high"])
    widths = 50 * (got["high"] - got["low"]) / got["total"]
    whole = (got["extent"] >= 0.8) & np.isfinite(got["opening"])
    facts = {
        "Intervals that hold the true porosity": f"{covered.sum()} of {len(rows)}",
        "Median half-width, % of the total": np.median(widths),
        "Half-widths under 6%": f"{np.sum(widths < 6)} of {len(rows)}",
        "False pores in all scans": got["false"].sum(),
        "Cracks found as one crack over 80% of their extent": f"{whole.sum()} of {len(whole)}",
        "Their median opening, voxels": np.median(got["opening"][whole]),
        "Median detection limit, voxels": np.median(got["limit"]),
        "Pores found of 1 to 1.2 times that limit": f"{got['found'].sum()} of {got['small'].sum()}",
    }
    print_table(["VBSeg", ""], list(facts.items()))


def sound_parts(options):
    rows = in_parallel(scan_case, [(seed, True) for seed in seeds(options, 10)])
    print_table(["Sound parts", "Pores found"], [(len(rows), sum(row["false"] for row in rows))])


if __name__ == "__main__":
    main(__doc__, artefacts, sound_parts)
