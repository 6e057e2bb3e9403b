"""Table II and Figures 4 and 5 of Kasun et al. (2016), and the claim of its section III-C.

TRAIN and TEST are anything that streamelm reads, such as the data sets' official files. Both are
held in memory. L and the classifier's count and kind of nodes are chosen on a fifth of the training
rows; the models are then fitted on all of those, and only then see the test rows.
"""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.metrics import silhouette_score

import streamelm
from benchmarks.processes import print_row
from streamelm.data.labels import values_of
from streamelm.quality.metrics import sparsity
from streamelm.quality.plots import draw_by_size

ALGORITHMS: dict[str, Callable[..., Any]] = {
    "ELM-AE (linear)": lambda **given: streamelm.ELMAE(activation="linear", **given),
    "ELM-AE (sigmoid)": streamelm.ELMAE,
    "SELM-AE (linear)": lambda **given: streamelm.SELMAE(activation="linear", **given),
    "SELM-AE (sigmoid)": streamelm.SELMAE,
    "TAE": streamelm.TiedAutoencoder,
    "PCA": lambda **given: streamelm.PCA(scale="global", **given),
    "NMF": lambda **given: streamelm.NMF(scale="minmax", project=True, **given),
}
NOT_IN_THE_PAPER: dict[str, Callable[..., Any]] = {
    "ELM-AE, `--hidden 1000`": lambda **given: streamelm.ELMAE(n_hidden=1000, **given),
    "SELM-AE, `--hidden 1000`": lambda **given: streamelm.SELMAE(n_hidden=1000, **given),
}
ITERATED = ("TAE", "NMF")
NODE_KINDS = ("sigmoid", "gaussian")
NORB = (2, 96, 96)


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def part(self, rows: Any) -> Rows:
        return Rows(self.x[rows], self.y[rows])


def load(data: str, labels: str | None) -> Rows:
    """Small NORB is averaged down to 2 × 32 × 32, the size that the paper uses."""
    source = streamelm.open_data(data, labels=labels)
    if not source.labels:
        raise click.UsageError(f"{data} needs its labels named.")
    slabs = source.source.stream_all()
    if source.schema.layout.row_shape == NORB:
        slabs = (
            slab.reshape(-1, 2, 32, 3, 32, 3).mean((3, 5), "f4").reshape(len(slab), -1)
            for slab in slabs
        )
    return Rows(np.concatenate(list(slabs)), np.array(values_of(source.labels)[:, 0].tolist()))


def accuracy(reducer: Any, train: Rows, test: Rows, nodes: tuple[int, str], seed: int) -> float:
    count, kind = nodes
    classifier = streamelm.ELMClassifier(count, activation=kind, scale="global", random_state=seed)
    return classifier.fit(reducer.transform(train.x), train.y).score(
        reducer.transform(test.x), test.y
    )


def rebuilt(reducer: Any, x: np.ndarray) -> np.ndarray:
    reducer = reducer.refit(project=False) if isinstance(reducer, streamelm.NMF) else reducer
    return reducer.reconstruct(x)


def errors(reducer: Any, train: Rows, test: Rows) -> tuple[float, float]:
    """NMSE on clean rows; and for noisy ones, the error against the clean rows ÷ the noise."""
    x, mean = test.x[:2000].astype("f4"), train.x.mean(0)
    deviation = np.sqrt(train.x[:5000].var(0).mean())
    noisy = x + deviation * np.random.default_rng(0).standard_normal(x.shape, "f4") / 2
    nmse = np.mean(((rebuilt(reducer, x) - x) / deviation) ** 2) / np.ptp((x - mean) / deviation)
    return nmse, np.sum((rebuilt(reducer, noisy) - x) ** 2) / np.sum((noisy - x) ** 2)


def figure_4(path: Path) -> None:
    x, y = load_iris(return_X_y=True)
    figure = Figure((9, 5.6), layout="constrained")
    names = [name for name in ALGORITHMS if name != "TAE"]
    print_row(["Algorithm", "Silhouette of the species"], is_header=True)
    for name, axes in zip(names, figure.subplots(2, 3).flat, strict=True):
        codes = [
            ALGORITHMS[name](n_components=2, random_state=seed).fit_transform(x)
            for seed in range(30)
        ]
        scores = [silhouette_score(trial, y) for trial in codes]
        print_row([name, f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}"])
        axes.scatter(*codes[0].T, c=[f"C{label}" for label in y], s=10)
        axes.set_title(name)
    figure.savefig(path, dpi=80)


def figure_5(curves: list[dict[str, Any]], path: Path) -> None:
    """NMF would flatten the others, so they get a panel without it."""
    figure = Figure((9, 3.6), layout="constrained")
    whole, close = figure.subplots(1, 2)
    # NMF comes last, so that the others have the same colours in both panels.
    others = [row for row in curves if row["method"] != "NMF"]
    nmf = [row for row in curves if row["method"] == "NMF"]
    handles = draw_by_size(whole, others + nmf, "sparsity")
    draw_by_size(close, others, "sparsity")
    whole.set(title="All seven")
    close.set(title="Without NMF")
    figure.legend(handles.values(), handles, loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=90)


def table_2(
    train: Rows, test: Rows, sizes: dict[str, list[int]], nodes: list[int], trials: int, passes: int
) -> list[dict[str, Any]]:
    """Prints the table, and returns the sparsity at each size."""
    order = np.random.default_rng(0).permutation(len(train.y))
    validation, fitting = train.part(order[: len(order) // 5]), train.part(order[len(order) // 5 :])
    print_row(
        ["Algorithm", "L", "Nodes", "Accuracy, %", "NMSE", "Sparsity", "Noise left"],
        is_header=True,
    )
    choices = [(count, kind) for count in nodes for kind in NODE_KINDS]
    curves, best_nodes = [], choices[0]
    for name, make in (ALGORITHMS | NOT_IN_THE_PAPER).items():
        limit = {"max_passes": passes} if name in ITERATED else {}
        tried = {size: make(n_components=size, **limit).fit(fitting.x) for size in sizes[name]}
        curves += [
            {"method": name, "L": size, "sparsity": sparsity(model.components_)}
            for size, model in tried.items()
            if name in ALGORITHMS
        ]
        size = max(
            tried,
            key=lambda size: (
                len(tried) > 1 and accuracy(tried[size], fitting, validation, choices[0], 0)
            ),
        )
        if name == next(iter(ALGORITHMS)):  # the nodes are chosen once, to bound the time
            best_nodes = max(
                choices, key=lambda choice: accuracy(tried[size], fitting, validation, choice, 0)
            )
        results = []
        for seed in range(trials):
            model = make(n_components=size, random_state=seed, **limit).fit(train.x)
            nmse, noise = errors(model, train, test)
            score = 100 * accuracy(model, train, test, best_nodes, seed)
            results.append((score, nmse, sparsity(model.components_), noise))
        score, nmse, sparse, noise = np.mean(results, 0)
        spread = f" ± {np.std(results, 0, ddof=1)[0]:.2f}" if trials > 1 else ""
        print_row(
            [
                name,
                size,
                "{:,} {}".format(*best_nodes),
                f"{score:.2f}{spread}",
                f"{nmse:.3f}",
                f"{sparse:.4f}",
                f"{noise:.2f}",
            ]
        )
    return curves


def fit_times(train: Rows, size: int, passes: int) -> None:
    print_row(["Algorithm", f"Fit, L = {size}"], is_header=True)
    for name, make in (ALGORITHMS | NOT_IN_THE_PAPER).items():
        limit = {"max_passes": passes} if name in ITERATED else {}
        make(n_components=size, **dict.fromkeys(limit, 1)).fit(train.x)  # loads the kernels
        started = time.perf_counter()
        make(n_components=size, **limit).fit(train.x)
        print_row([name, f"{time.perf_counter() - started:.2f} s"])


def _numbers(text: str) -> list[int]:
    return sorted(map(int, text.split(",")))


@click.command(help=__doc__)
@click.argument("train")
@click.argument("test")
@click.option("--labels", help="Of TRAIN: a file, or the name of an array or column.")
@click.option("--test-labels")
@click.option(
    "--reshuffle", is_flag=True, help="Pool the rows and split them again, in the same sizes."
)
@click.option("--L", "sizes", type=_numbers, default="20,40,80", help="The sizes to choose from.")
@click.option(
    "--iterated-L", "iterated_sizes", type=_numbers, help="Others for TAE and NMF, which are slow."
)
@click.option(
    "--nodes", type=_numbers, default="2000,4000", help="The classifier sizes to choose from."
)
@click.option("--times", is_flag=True, help="Only time the fits, at the first size.")
@click.option("--trials", default=5)
@click.option("--max-passes", default=100)
@click.option(
    "--figures", type=Path, default=".", help="The folder for figure-4.png and figure-5.png."
)
def main(train: str, test: str, sizes: list[int], figures: Path, **options: Any) -> None:
    warnings.simplefilter("ignore", streamelm.StreamelmWarning)
    seen, unseen = load(train, options["labels"]), load(test, options["test_labels"])
    if options["times"]:
        fit_times(seen, sizes[0], options["max_passes"])
        return
    if options["reshuffle"]:
        pooled = Rows(*map(np.concatenate, zip(seen, unseen, strict=True)))
        order = np.random.default_rng(0).permutation(len(pooled.y))
        seen, unseen = map(pooled.part, np.split(order, [len(seen.y)]))
    by_name = dict.fromkeys(ALGORITHMS | NOT_IN_THE_PAPER, sizes) | dict.fromkeys(
        ITERATED, options["iterated_sizes"] or sizes
    )
    curves = table_2(
        seen, unseen, by_name, options["nodes"], options["trials"], options["max_passes"]
    )
    figure_5(curves, figures / "figure-5.png")
    print()
    figure_4(figures / "figure-4.png")


if __name__ == "__main__":
    main()
