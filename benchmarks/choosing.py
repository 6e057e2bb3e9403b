"""The tables of docs/which-method.md: python -m benchmarks.choosing TABLE DATA...

DATA is anything that streamelm reads. Except for `wide`, it is held in memory.
"""

import functools
import http.server
import json
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import normalized_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamelm
from benchmarks.processes import STREAMELM, print_row, timed
from streamelm import PCA, SELMAE, SRP, USELM
from streamelm.data.labels import values_of

SIZE = 50
STORE_BYTES_PER_SECOND, STORE_LATENCY = 100e6, 0.02


def _load(path: str, labels: str | None = None) -> tuple[Any, Any]:
    data = streamelm.open_data(path, labels=labels)
    return data.source.read(0, data.n_rows), data.labels and values_of(data.labels)[:, 0]


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", streamelm.StreamelmWarning)


@main.command()
@click.argument("paths", nargs=-1, required=True)
def kept(paths: tuple[str, ...]) -> None:
    """What 50 outputs keep, and the noise that `reconstruct` leaves, for each data set."""
    print_row(["Data", "Method", "Variance, %", "Recall, %", "Noise left"], is_header=True)
    for path in paths:
        x = _load(path)[0]
        clean = x[:2000].astype("f4")
        noise = np.sqrt(clean.var(0).mean()) / 2 * np.random.default_rng(0).normal(size=clean.shape)
        for name, model in {
            "pca": PCA(SIZE),
            "selm --hidden 1000": SELMAE(SIZE, n_hidden=1000),
            "selm": SELMAE(SIZE),
        }.items():
            found = streamelm.evaluate(model.fit(x), x)
            left = np.mean((model.reconstruct(clean + noise) - clean) ** 2) / np.mean(noise**2)
            measures = (f"{100 * found[key]:.2f}" for key in ("explained", "recall"))
            print_row([Path(path).name, f"`{name}`", *measures, f"{left:.3f}"])


@main.command()
@click.argument("train")
@click.argument("test")
def samples(train: str, test: str) -> None:
    """The variance explained on TEST, after a fit on a sample of TRAIN."""
    print_row(["Method", "2,000 rows", "6,000 rows", "all"], is_header=True)
    for name, make in {
        "pca --L 100": functools.partial(PCA, 100),
        "selm --L 100 --hidden 1000": functools.partial(SELMAE, 100, n_hidden=1000),
    }.items():
        found = (streamelm.evaluate(make(sample=n).fit(train), test) for n in (2000, 6000, None))
        print_row([f"`{name}`", *(f"{100 * each['explained']:.1f}" for each in found)])


@main.command()
@click.argument("paths", nargs=-1, required=True)
@click.option("--labels", required=True)
def clusters(paths: tuple[str, ...], labels: str) -> None:
    """The normalised mutual information of k-means on 10 outputs, over 5 seeds."""
    print_row(["Data", "`pca`", "`us-elm`"], is_header=True)
    for path in paths:
        x, y = _load(path, labels)
        cells = []
        for kind in (PCA, USELM):
            scores = []
            for seed in range(5):
                codes = kind(10, random_state=seed).fit_transform(x)
                found = KMeans(len(set(y)), n_init=10, random_state=seed).fit_predict(codes)
                scores.append(normalized_mutual_info_score(y, found))
            cells.append(f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}")
        print_row([Path(path).name, *cells])


@main.command()
@click.argument("files", nargs=4, metavar="TRAIN LABELS TEST LABELS")
def text(files: tuple[str, str, str, str]) -> None:
    """Test accuracy over 3 seeds. Reducers are followed by scikit-learn's ridge classifier."""
    train, test = _load(*files[:2]), _load(*files[2:])
    print_row(["Method", "Accuracy, %"], is_header=True)
    for name, make in {
        "rp --L 234": functools.partial(streamelm.RandomProjection, 234),
        "pca --L 234": functools.partial(PCA, 234),
        "srp --L 234": functools.partial(SRP, 234),
        "ssrp --m 4": functools.partial(streamelm.StackedSRP, m=4),
        "elm-classifier --L 300": functools.partial(streamelm.ELMClassifier, 300),
        "pc-elm --L 300": functools.partial(streamelm.PCELMClassifier, 300),
    }.items():
        scores = []
        for seed in range(3):
            model = make(random_state=seed)
            if hasattr(model, "transform"):
                model = make_pipeline(model, StandardScaler(), RidgeClassifierCV())
            scores.append(model.fit(*train).score(*test))
        print_row([f"`{name}`", f"{100 * np.mean(scores):.1f}"])


class _SlowStore(http.server.SimpleHTTPRequestHandler):
    """All requests share one link."""

    link = threading.Lock()

    def copyfile(self, source: Any, target: Any) -> None:
        contents = source.read()
        time.sleep(STORE_LATENCY)
        with self.link:
            time.sleep(len(contents) / STORE_BYTES_PER_SECOND)
        target.write(contents)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def _served(path: Path) -> Iterator[str]:
    handler = functools.partial(_SlowStore, directory=str(path.parent))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{path.name}"
        finally:
            server.shutdown()


@main.command()
@click.argument("path", type=Path)
@click.option("--hidden", default=200)
def wide(path: Path, hidden: int) -> None:
    """Whole processes on a zarr array or CSR matrix, from the disk and from a slow store."""
    linear: list[Any] = ["--hidden", hidden, "--activation", "linear", "--scale", "global"]
    print_row(["Method", "Passes", "Variance, of PCA's", "Disk", "Slow store"], is_header=True)
    with tempfile.TemporaryDirectory() as folder, _served(path := path.resolve()) as url:
        model = Path(folder, "model.npz")
        fit = [*STREAMELM, "fit", "--L", SIZE, "-o", model, "--force", "--quiet", "--json"]
        peer = [sys.executable, "-m", "benchmarks.peers", "sklearn_pca"]
        variances = []
        for name, words in (("pca", ["--method", "pca"]), (f"selm --hidden {hidden}", linear)):
            local = min(timed(*fit, *words, path) for _ in range(3))
            slow, fitted = timed(*fit, *words, url), streamelm.load(model)
            variances.append((fitted.transform(path) * fitted.scale_[0]).var(0).sum())
            passes, share = json.loads(local.printed)["passes"], variances[-1] / variances[0]
            times = (f"{run.seconds:.1f} s" for run in (local, slow))
            print_row([f"`{name}`", passes, f"{share:.2%}", *times])
        runs = (timed(*peer, place, model, Path(folder, "theirs")) for place in (path, path, url))
        print_row(["scikit-learn", "in memory", "", *[f"{run.seconds:.1f} s" for run in runs][1:]])


if __name__ == "__main__":
    main()
