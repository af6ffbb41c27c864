"""E³ by its paper's protocol: one class and some others are mixed, trained on without labels, and scored."""

import argparse
import time

import numpy as np
from sklearn.metrics import auc, precision_recall_curve, roc_auc_score

from benchmarks.image_sets import cifar_pixels, fashion_pixels
from stream_ad.detectors.base import Queries
from stream_ad.detectors.iforest import IsolationForest, IsolationForestSettings
from stream_ad.neural.e3 import SCORES, E3Model
from stream_ad.neural.settings import E3Settings
from stream_ad.state.stores import Blocks

OUTLIERS = 0.1
COLUMNS = (*(name.upper() for name in SCORES), "iForest")


def quality(odd: np.ndarray, scores: np.ndarray) -> list[float]:
    """AUROC, then the trapezoidal AUPR of the inliers and of the outliers."""
    curves = precision_recall_curve(~odd, -scores), precision_recall_curve(odd, scores)
    areas = (auc(recall, precision) for precision, recall, _ in curves)
    return [100 * value for value in (roc_auc_score(odd, scores), *areas)]


def isolation(reference: np.ndarray, judged: np.ndarray) -> np.ndarray:
    forest, models, slots = (
        IsolationForest(IsolationForestSettings()),
        Blocks(np.float32),
        np.zeros(len(judged), int),
    )
    models[0] = forest.fit(np.ascontiguousarray(reference.T), seed=0)
    return forest.score(Queries(judged, slots, slots, models), models)


def mixture(pictures: dict[str, np.ndarray], usual: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled pictures, and which of them are outliers."""
    random, inliers = np.random.default_rng(seed), pictures[usual]
    others = np.concatenate([some for name, some in pictures.items() if name != usual])
    outliers = others[
        random.choice(len(others), int(len(inliers) * OUTLIERS / (1 - OUTLIERS)), replace=False)
    ]
    order = random.permutation(len(inliers) + len(outliers))
    return np.concatenate([inliers, outliers])[order], order >= len(inliers)


def measure(options: argparse.Namespace) -> None:
    pictures = cifar_pixels(options.data) if options.set == "cifar10" else fashion_pixels(options.fashion)
    settings = E3Settings(**dict(setting.split("=", 1) for setting in options.setting))
    print(f"{'AUROC/AUPR-in/out':<18}" + "".join(f"{name:>16}" for name in COLUMNS))
    rows = []
    for usual in options.classes or pictures:
        mixed, odd = mixture(pictures, usual, options.seed)
        judged = min(options.judged or len(mixed), len(mixed) // 2 if options.clean else len(mixed))
        training = mixed[judged:][~odd[judged:]] if options.clean else mixed
        began = time.process_time()
        model = E3Model.train(training, settings, options.seed)
        trained = time.process_time()
        scores = model.scores(mixed[:judged])
        seconds = f"{trained - began:.0f} + {time.process_time() - trained:.0f} CPU seconds"
        forest = isolation(model.features(training[:2048]), model.features(mixed[:judged]))
        rows.append([quality(odd[:judged], column) for column in (*scores.T, forest)])
        print(
            _line(usual, rows[-1]), f" trained on {len(training):,}, scored {judged:,}: {seconds}", flush=True
        )
    print(_line("mean", np.mean(rows, axis=0)))


def _line(name: str, cells: np.ndarray) -> str:
    return f"{name:<18}" + "".join(f"{'/'.join(f'{value:.1f}' for value in cell):>16}" for cell in cells)
