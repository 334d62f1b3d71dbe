"""How often do the statistics find something in noise?

    python benchmarks/null_calibration.py

Each data set has a domain's shape in the main paper: 300 real and 60 fabricated names, of which 90 and 60 train the
probe. Its activations are correlated noise, alike from layer to layer, and independent of every label.
"""

import argparse
from collections import defaultdict

import numpy as np
from commands import print_header, print_row
from threadpoolctl import threadpool_limits

from familiar.analysis import stats
from familiar.analysis.method import Method
from familiar.analysis.report import interval


def trial(seed: int, layers: int, width: int) -> dict[str, float]:
    generator = np.random.default_rng(seed)
    steps = generator.normal(size=(layers, 360, 16)) @ generator.normal(size=(layers, 16, width))
    stack = np.cumsum(steps + 2 * generator.normal(size=steps.shape), axis=0).astype(np.float32)
    names = np.array([f"{seed}-{row}" for row in range(360)])
    real, anchors = np.arange(360) < 300, np.arange(360) >= 210  # the real rows come in order of popularity
    contrast = (lambda layer: stack[layer, anchors], range(layers), names[anchors], real[anchors])
    sweep = stats.sweep_probe(*contrast, Method(seed=seed))
    flattered = stats.sweep_probe(*contrast, Method(seed=seed, selection="in_sample"))
    area = stats.auroc_interval(real[anchors], sweep.held_out)
    scores = sweep.score(stack.__getitem__, names, averaged=True)  # as gradation scores its rows
    rho = stats.spearman_interval(scores[real], np.arange(300))
    return {
        "called above chance by the permutation test": stats.probe_chance(*contrast, Method(seed=seed)).above,
        "AUROC interval misses 0.5": not area.low <= 0.5 <= area.high,
        "ρ interval misses 0": not rho.low <= 0 <= rho.high,
        "mean AUROC, layer chosen inside the folds": area.value,
        "mean AUROC, layer chosen on the reported rows": flattered.auroc,
        "mean ρ": rho.value,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--width", type=int, default=256)
    options = parser.parse_args()
    outcomes = defaultdict(list)
    with threadpool_limits(1):
        for seed in range(options.trials):
            for name, value in trial(seed, options.layers, options.width).items():
                outcomes[name].append(value)
    print_header("Outcome", "Measured")
    for name, values in outcomes.items():
        found = stats.mean_interval(values) if name.startswith("mean") else stats.wilson(sum(values), len(values))
        print_row(name, interval(found.value, found.low, found.high, digits=3))


if __name__ == "__main__":
    main()
