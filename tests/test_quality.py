"""Each measure against a direct computation; comparisons; the report."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import streamelm
from streamelm import ELMAE, NMF, PCA, SELMAE, SRP, ELMClassifier, RandomProjection, figures
from streamelm.data.steps import HoldOut
from streamelm.quality.maps import upright_columns
from support import invoke, labelled, ocean, peak_memory, refusal, run, store, table, tiled_store

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X, Y = labelled(1500, 36)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("kind", [SELMAE, PCA, RandomProjection, NMF, SRP])
def test_measures(kind, form):
    model, (x, y) = kind(8).fit(X, Y), labelled(1200, 36, seed=1)
    got, codes = streamelm.evaluate(model, form(x), y, nodes=50), model.transform(x)
    unit = np.sqrt(X.var(0).mean())  # the same for every method, whatever its own scale
    target, errors = (x - X.mean(0)) / unit, ((model.inverse_transform(codes) - x) / unit) ** 2
    if kind is SELMAE:
        wanted = 1 - np.mean((model.reconstruct(x) - x) ** 2) / x.var(0).mean()
        assert got["explained"] > got["decoder_explained"] == pytest.approx(wanted, abs=1e-4)
    assert got["nmse"] == pytest.approx(errors.mean() / np.ptp(target), rel=1e-4)
    assert got["explained"] == pytest.approx(1 - errors.mean() / target.var(0).mean(), abs=1e-4)
    weights = model.components_.toarray() if kind is SRP else model.components_
    assert got["sparsity"] == pytest.approx(
        np.mean(np.linalg.norm(weights, axis=1) / np.abs(weights).sum(1))
    )
    near, near_codes = (np.argsort(cdist(v, v))[:, 1:11] for v in (target, codes))
    assert got["recall"] == pytest.approx(
        np.mean([len({*a} & {*b}) for a, b in zip(near, near_codes, strict=True)]) / 10, abs=1e-3
    )
    is_test = HoldOut(0, is_test=True).holds(range(1200))
    judge = ELMClassifier(50, scale="global").fit(codes[~is_test], y[~is_test])
    assert is_test.mean() == pytest.approx(0.2, abs=0.03)
    assert got["accuracy"] == pytest.approx(judge.score(codes[is_test], y[is_test]), abs=0.005)


def test_accuracy_is_on_rows_that_were_held_back():
    noise = np.random.default_rng(5).integers(2, size=len(X))
    assert streamelm.evaluate(PCA(20).fit(X), X, noise, nodes=2000)["accuracy"] < 0.6
    assert streamelm.evaluate(PCA(36).fit(X), X, X[:, 0] + 0.5, nodes=200)["r2"] > 0.9


@pytest.mark.parametrize("kind", [SELMAE, PCA])
def test_error_by_size_is_that_of_refit(kind):
    model = kind(12).fit(X)
    assert [row["L"] for row in model.by_size()] == [1, 2, 5, 10, 12]
    for row in model.by_size():
        smaller = model.refit(n_components=row["L"])
        assert [row["nmse"], row["explained"]] == pytest.approx([smaller.nmse_, smaller.explained_])
        codes = streamelm.evaluate(smaller, X)
        assert row["sparsity"] == pytest.approx(codes["sparsity"])
        assert row["explained"] < codes["explained"] + 1e-5
        assert kind is SELMAE or row["nmse"] == pytest.approx(codes["nmse"], rel=1e-4)


def test_nmse_ranks_methods_as_their_errors_do():
    x = table(dtype="u1")
    pca, selm = PCA(5).fit(x), SELMAE(5).fit(x)
    assert pca.nmse_ / selm.nmse_ == pytest.approx((1 - pca.explained_) / (1 - selm.explained_))
    assert pca.nmse_ == pytest.approx(PCA(5, scale="global").fit(x).nmse_)


def test_a_stored_model_gets_its_nmse_on_the_common_scale():
    rows = np.arange(240.0).reshape(40, 6) ** 2 % 17
    model = streamelm.load(Path(__file__).parent / "stored" / "format-1" / "pca.npz")
    assert model.nmse_ == pytest.approx(streamelm.evaluate(model, rows)["nmse"])


def test_compare_matches_separate_fits():
    test, test_y = labelled(900, 36, seed=1)
    rows = streamelm.compare(
        X,
        Y,
        methods=[
            "selm:linear",
            "selm",
            "selm:hidden=30",
            "elm:linear:n_hidden=20:whiten",
            "pca",
            "srp",
        ],
        n_components=[8, 3],
        seeds=2,
        test=test,
        test_y=test_y,
        nodes=40,
    )
    makers = {
        "selm:linear": lambda L, seed: SELMAE(L, activation="linear", random_state=seed),
        "selm": lambda L, seed: SELMAE(L, random_state=seed),
        "selm:hidden=30": lambda L, seed: SELMAE(L, n_hidden=30, random_state=seed),
        "elm:linear:n_hidden=20:whiten": lambda L, seed: ELMAE(
            L, n_hidden=20, activation="linear", whiten=True, random_state=seed
        ),
        "pca": lambda L, seed: PCA(L, scale="global"),
        "srp": lambda L, seed: SRP(L, random_state=seed),
    }
    assert [(row["method"], row["L"]) for row in rows] == [
        (name, L) for name in makers for L in (3, 8)
    ]
    for row in rows:
        models = [makers[row["method"]](row["L"], seed).fit(X, Y) for seed in (0, 1)]
        separate = [streamelm.evaluate(model, test) for model in models]
        for key in ("nmse", "explained", "sparsity", "recall"):
            values = [result[key] for result in separate]
            assert (row[key], row[f"{key}_sd"]) == pytest.approx(
                (np.mean(values), np.std(values, ddof=1)), abs=1e-3
            )
        judges = [
            ELMClassifier(40, scale="global", random_state=s).fit(m.transform(X), Y)
            for s, m in enumerate(models)
        ]
        scores = [
            judge.score(m.transform(test), test_y) for judge, m in zip(judges, models, strict=True)
        ]
        assert row["accuracy"] == pytest.approx(np.mean(scores), abs=0.005)


def test_compare_command():
    np.savez("d.npz", X=X, y=Y)
    words = ["compare", "d.npz", "--labels", "y", "--nodes", 20, "--L", "2,4"]
    assert "±" in invoke(*words, "--seeds", 2, "--test", "d.npz").stdout
    assert len(run(*words)["results"]) == 6
    assert "not kmeans" in refusal(*words, "--methods", "pca,kmeans", status=2)
    assert "nodes, in selm:nodes=9, is not" in refusal(
        *words, "--methods", "selm:nodes=9", status=2
    )
    assert "same for all methods" in refusal(*words, "--methods", "pca:scale=none", status=2)
    assert "--eta applies to none" in refusal(*words, "--eta", 1, status=2)


def test_report_shows_users_text_as_text():
    names = np.array(["<script>alert(1)</script>", r"$\frac{1$ & $", "_猫"])
    path = "<b>$x$.npz"
    np.savez(path, X=X.reshape(-1, 6, 6), y=names[Y])
    run("fit", path, "--labels", "y", "--method", "srp", "--L", 5, "-o", "m.npz")
    run("evaluate", "m.npz", path, "--labels", "y", "--nodes", 20, "--report", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x$.npz" in page
    assert not re.search("<script|<b>|https?:", page)
    images = [
        ElementTree.fromstring(base64.b64decode(code))
        for code in re.findall('base64,([^"]*)', page)
    ]
    assert len(images) == 3  # the scatter, the components and the reconstructions
    assert set(names) <= {node.text for node in images[0].iter()}
    assert "--force" in refusal("evaluate", "m.npz", path, "--report", "r.html")


def report_of(*words):
    """The page, and the words in each of its figures."""
    run(*words, "--report", "r.html", "--force")
    page = Path("r.html").read_text(encoding="utf-8")
    figures = (base64.b64decode(code) for code in re.findall('base64,([^"]*)', page))
    return page, [{node.text for node in ElementTree.fromstring(svg).iter()} for svg in figures]


def test_report_defines_its_measures_and_has_a_baseline():
    np.savez("d.npz", X=X.reshape(-1, 6, 6), y=Y)
    words = "--labels", "y", "--nodes", 30, "--methods", "pca", "--L", "1,2"
    page, texts = report_of("compare", "d.npz", *words)
    assert {"NMSE", "variance explained", "recall", "accuracy"} < {*re.findall("<dt>(.*?)<", page)}
    is_test = HoldOut(0, is_test=True).holds(range(len(X)))
    raw = ELMClassifier(30, scale="global").fit(X[~is_test], Y[~is_test])
    assert re.search(f"<td>raw rows.*{raw.score(X[is_test], Y[is_test]):.2%}", page)
    assert "Variance explained" in texts[0]
    assert any({"Accuracy on held-out rows", "raw rows"} < each for each in texts)
    first = PCA(1).fit(X).explained_variance_ratio_[0]
    assert any(f"1: {100 * first:.3g}%" in each for each in texts)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat")])
def test_maps_have_north_at_the_top(step, dims):
    cube = ocean(5).isel(lat=slice(None, None, step), lon=slice(None, None, step))
    cube = cube.transpose("time", *dims)
    columns = upright_columns(streamelm.open_data(cube).schema)
    np.testing.assert_array_equal(cube.values[0].ravel()[columns], ocean(5).values[0, ::-1])
    assert upright_columns(streamelm.open_data(cube.values).schema) is None


def test_figures_draw_what_they_are_given():
    model = PCA(5).fit(X)
    line = figures.by_size(model.by_size()).axes[0].lines[0]
    np.testing.assert_allclose(
        line.get_ydata().astype(float), [row["nmse"] for row in model.by_size()]
    )
    for shape, drawn in [
        ((6, 6), (6, 6)),
        ((3, 4, 5), (4, 5, 3)),
        ((5, 4, 3), (5, 4, 3)),
        ((2, 4, 5), (4, 10)),
    ]:
        rows = table(20, int(np.prod(shape)))
        assert figures.is_image(shape)
        assert figures.components(rows, shape).axes[0].images[0].get_array().shape == drawn
    assert not figures.is_image((64,))


def test_evaluate_has_the_same_peak_at_ten_times_the_rows():
    chunk = table(8192, 256, dtype="u1")
    run("fit", store("x.zarr", chunk), "--L", 10, "-o", "m.npz")
    few, many = tiled_store("few.zarr", chunk, 12), tiled_store("many.zarr", chunk, 120)
    peaks = [peak_memory("evaluate", "m.npz", path, "--workers", 2) for path in (few, few, many)]
    assert peaks[2] < 1.1 * peaks[1]


def test_compare_puts_mixed_units_on_one_scale():
    x = table(1000, 12, dtype="f8") * np.logspace(-3, 4, 12)
    rows = {row["method"]: row for row in streamelm.compare(x, n_components=4)}
    assert rows["pca"]["explained"] == pytest.approx(PCA(4, scale="feature").fit(x).explained_)
    assert 0 < rows["rp"]["explained"] < rows["pca"]["explained"]
