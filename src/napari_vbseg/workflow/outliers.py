"""The images of a batch that are unlike the rest, and so worth a look."""

import numpy as np
import pandas as pd

from ..core.statistics import median_sd

# The words for a figure of the summary that is unusually low, and unusually high.
FIGURES = {
    "objects": ("few objects", "many objects"),
    "porosity_total": ("low porosity", "high porosity"),
    "materials": ("few materials", "many materials"),
    "class_1_fraction": ("little dark area", "much dark area"),
    "class_2_mean": ("dim", "bright"),
    "noise_sd": ("little noise", "noisy"),
    "psf_fwhm_x": ("sharp", "blurred"),
    "gain": ("low gain", "high gain"),
}
# Iglewicz and Hoaglin's bound on a robust z-score, and the fewest rows that can show what is usual.
UNUSUAL, FEWEST = 3.5, 4
# Images that agree closely must not make a slight difference stand out: the spread counts as at
# least this share of the median.
LEAST_SPREAD = 0.1


def _scores(values: pd.Series, is_count: bool) -> pd.Series:
    known = values.dropna().to_numpy()
    if len(known) < FEWEST:
        return 0 * values
    usual = np.median(known)
    chance = np.sqrt(max(usual, 1)) * is_count
    spread = max(median_sd(known - usual), LEAST_SPREAD * abs(usual), chance)
    # Where nearly all are zero, as the porosity of sound parts is, any other stands out.
    return (values - usual) / spread if spread else np.sign(values - usual) * 2 * UNUSUAL


def unlike_the_rest(summary: pd.DataFrame) -> list[str]:
    """For each row, how it differs from the others of its channel; "" if it does not."""
    materials = summary.filter(regex=r"^class_\d+_mean$").count(axis=1)
    table = summary.assign(materials=materials.where(materials > 0))
    channels = table["channel"].fillna(0) if "channel" in table else np.zeros(len(table))
    reasons: list[list[str]] = [[] for _ in range(len(table))]
    for name in filter(table.__contains__, FIGURES):
        scores = table[name].astype(float).groupby(channels).transform(_scores, name == "objects")
        for row in np.flatnonzero(scores.abs() > UNUSUAL):
            reasons[row].append(FIGURES[name][int(scores.iloc[row] > 0)])
    return [", ".join(own) for own in reasons]
