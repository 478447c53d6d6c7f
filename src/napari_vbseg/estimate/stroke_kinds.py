"""Whether strokes correct the labels, show classes of brightness, or show classes of texture."""

import numpy as np
from scipy import ndimage

from ..core.arrays import Booleans, Floats, Integers
from .texture_classes import TextureClasses, typical_pixels

# A rule explains the strokes if it gets this share of each class's pixels right, on average.
EXPLAINED = 0.9
# Texture replaces classes that the image has only if it predicts this share more of unseen strokes.
LEAD = 0.2
# And only if half of the image is within this squared distance, for each feature, of some class.
# Examples give 0.4 to 2. Corrections lie on outlines, which are not typical, and give 2.7 or more.
TYPICAL = 2.0
FOLDS = 3
# A class that nobody painted is shown by about this many of its pixels.
EXAMPLES = 2000


def _accuracy(predicted: Integers, truth: Integers) -> float:
    return float(np.mean([np.mean(predicted[truth == own] == own) for own in np.unique(truth)]))


def needs_texture(strokes: Integers, labels: Integers, image: Floats) -> bool:
    """Whether strokes show classes that neither the labels nor the grey values tell apart."""
    painted = strokes > 0
    truth, values = strokes[painted], image[painted]
    classes = np.unique(truth)
    if len(classes) < 2 or _accuracy(labels[painted], truth) >= EXPLAINED:
        return False
    levels = np.array([np.median(values[truth == own]) for own in classes])
    return _accuracy(classes[np.abs(values - levels[:, None]).argmin(axis=0)], truth) < EXPLAINED


def are_examples(features: Floats, strokes: Integers, labels: Integers, known: Booleans) -> bool:
    """Whether strokes are typical of the image, and predict each other better than the labels."""
    model = TextureClasses.of(features, strokes.ravel(), known)
    if np.median(model.distances(typical_pixels(features, known)).min(axis=0)) > TYPICAL * len(
        features
    ):
        return False
    folds = np.zeros(strokes.shape, np.uint8)
    for label in np.unique(strokes[strokes > 0]):
        pieces, count = ndimage.label(strokes == label, np.ones((3, 3, 3)))
        if count < 2:
            return False
        folds[pieces > 0] = 1 + pieces[pieces > 0] % FOLDS
    truth, predicted = strokes.ravel(), np.zeros(strokes.size, int)
    for fold in np.unique(folds[folds > 0]):
        unseen = folds.ravel() == fold
        model = TextureClasses.of(features, truth * ~unseen, known)
        predicted[unseen] = 1 + model.classes[model.scores(features[:, unseen]).argmax(axis=0)]
    ours, theirs = (
        _accuracy(own.ravel()[truth > 0], truth[truth > 0]) for own in (predicted, labels)
    )
    return ours >= max(theirs, 1 / len(model.classes)) + LEAD


def with_examples(strokes: Integers, labels: Integers, known: Booleans) -> Integers:
    """The strokes as one row, with examples of each lower class that only the ``labels`` have."""
    examples = strokes.ravel().copy()
    for label in np.setdiff1d(np.arange(1, strokes.max() + 1), strokes):
        members = np.flatnonzero(known & (labels == label) & (strokes == 0))
        examples[members[:: 1 + len(members) // EXAMPLES]] = label
    return examples
