"""The report's figures, as functions that return a matplotlib Figure. Users' text is never markup."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.errors import require
from streamelm.matrices import Matrix, dense

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["by_size", "components", "reconstructions", "scatter"]

MOST_COLOURS = 20
_AXIS_NAMES = {
    "nmse": "NMSE",
    "explained": "Variance explained",
    "sparsity": "Sparsity (L2 / L1)",
    "recall": "Recall of 10 nearest neighbours",
    "accuracy": "Accuracy on held-out rows",
    "r2": "R² on held-out rows",
}


def _figure(width: float, height: float) -> Figure:
    return require("matplotlib.figure", "report", "A figure").Figure(
        (width, height), layout="constrained"
    )


def _legend(
    figure: Figure, handles: Sequence[Any], names: Sequence[object], **options: Any
) -> None:
    legend = figure.legend(
        handles, ["·"] * len(handles), loc="outside right upper", frameon=False, **options
    )
    for text, name in zip(legend.get_texts(), names, strict=True):  # set late, or `_name` is hidden
        shown = "".join(c if c.isprintable() else " " for c in str(name))
        text.set(text=shown if len(shown) <= 32 else f"{shown[:31]}…", parse_math=False)


def by_size(
    rows: Sequence[dict[str, Any]], measure: str = "nmse", baseline: float | None = None
) -> Figure:
    """Plot a measure against L, with a line for each method.

    Parameters
    ----------
    rows : sequence of dict
        What `compare`, or a reducer's `by_size()`, returns.
    measure : str, default="nmse"
        One of nmse, explained, sparsity, recall, accuracy and r2.
    baseline : float, optional
        The measure's value for the raw rows, which is drawn as a dashed line.

    Returns
    -------
    matplotlib.figure.Figure
        A figure that no window shows yet.

    Examples
    --------
    >>> import streamelm
    >>> from sklearn.datasets import load_digits
    >>> x, y = load_digits(return_X_y=True)
    >>> model = streamelm.PCA(10).fit(x)
    >>> figure = streamelm.figures.by_size(model.by_size(), "explained")
    """
    figure = _figure(6.4, 3.8)
    axes = figure.subplots()
    handles = draw_by_size(axes, rows, measure)
    if baseline is not None:
        handles["raw rows"] = axes.axhline(baseline, color="0.3", linestyle="--", linewidth=1)
    if len(handles) > 1:
        _legend(figure, list(handles.values()), list(handles))
    return figure


def draw_by_size(axes: Axes, rows: Sequence[dict[str, Any]], measure: str) -> dict[str, Any]:
    """The lines of `by_size`, on given axes. Returns each method's handle for a legend."""
    handles = {}
    names = list(dict.fromkeys(row["method"] for row in rows))  # each keeps its look in all charts
    rows = [row for row in rows if row.get(measure) is not None]
    for name in dict.fromkeys(row["method"] for row in rows):
        points = [
            (r["L"], r[measure], r.get(f"{measure}_sd", 0)) for r in rows if r["method"] == name
        ]
        sizes, values, deviations = zip(*points, strict=True)
        i = names.index(name)  # with hollow markers, lines that coincide can still be told apart
        look: dict[str, Any] = {
            "color": f"C{i}",
            "marker": "os^Dv<>P"[i % 8],
            "fillstyle": "none",
            "ms": 7,
        }
        handles[name] = axes.errorbar(
            sizes, values, deviations if any(deviations) else None, capsize=3, **look
        )
    ticks = sorted({row["L"] for row in rows})
    axes.set(
        xscale="log" if ticks[-1] >= 8 * ticks[0] else "linear",
        xlabel="L",
        ylabel=_AXIS_NAMES[measure],
    )
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    if measure in ("explained", "recall", "accuracy"):
        axes.yaxis.set_major_formatter(
            require("matplotlib.ticker", "report", "A figure").PercentFormatter(1)
        )
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return handles


def scatter(codes: np.ndarray, labels: np.ndarray | None = None) -> Figure:
    """Plot reduced rows in two dimensions: their own, or else the two of most variance.

    Parameters
    ----------
    codes : ndarray of shape (n_rows, n_components)
        What `transform` returns.
    labels : ndarray of shape (n_rows,), optional
        Classes or numbers to colour the rows by.

    Returns
    -------
    matplotlib.figure.Figure
        A figure that no window shows yet.

    Examples
    --------
    >>> import streamelm
    >>> from sklearn.datasets import load_digits
    >>> x, y = load_digits(return_X_y=True)
    >>> model = streamelm.PCA(10).fit(x)
    >>> figure = streamelm.figures.scatter(model.transform(x), y)
    """
    from streamelm.linalg.eigen import leading_eigenpairs, with_sign_rule

    figure = _figure(6.4, 4.6)
    names = ("Component 1", "Component 2")
    if codes.shape[1] > 2:
        centred = codes - codes.mean(0)
        codes = centred @ with_sign_rule(leading_eigenpairs(centred.T @ centred, 2).vectors).T
        names = ("First principal direction of the codes", "Second")
    x, y = codes[:, 0], codes[:, 1] if codes.shape[1] > 1 else np.arange(len(codes))
    axes = figure.subplots()
    axes.set(xlabel=names[0], ylabel=names[1] if codes.shape[1] > 1 else "Row of the sample")
    axes.spines[["top", "right"]].set_visible(False)
    style: dict[str, Any] = {
        "s": 6 if len(x) > 500 else 22,
        "linewidths": 0,
        "alpha": 0.75,
        "rasterized": True,
    }
    for values, name in ((x, "x"), (y, "y")):  # a few far rows must not squeeze the rest into a dot
        low, high = np.quantile(values, [0.02, 0.98])
        if np.ptp(values) > 4 * (high - low) > 0:
            axes.set(**{f"{name}lim": (low - (high - low) / 4, high + (high - low) / 4)})
            axes.set_title("The farthest rows are outside the frame", fontsize="small")
    if labels is None:
        axes.scatter(x, y, **style)
        return figure
    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) > MOST_COLOURS and classes.dtype.kind in "iuf":
        figure.colorbar(axes.scatter(x, y, c=labels, **style), label="Label")
        return figure
    shown = np.sort(np.argsort(-counts, kind="stable")[:MOST_COLOURS])
    matplotlib = require("matplotlib", "report", "A figure")
    palette = matplotlib.colormaps["tab10" if len(shown) <= 10 else "tab20"]
    colours = np.full((len(classes), 4), (0.8, 0.8, 0.8, 1))
    colours[shown] = palette(np.arange(len(shown)))
    order = np.random.default_rng(0).permutation(len(x))  # so that no class hides the others
    axes.scatter(x[order], y[order], c=colours[numbers[order]], **style)
    handles = [axes.plot([], [], "o", color=colour)[0] for colour in colours[shown]]
    _legend(figure, handles, classes[shown].tolist(), fontsize="small")
    return figure


def is_image(shape: Sequence[int]) -> bool:
    sizes = [size for size in shape if size > 1]
    if len(sizes) == 3 and min(sizes[0], sizes[2]) <= 4:
        sizes.pop(2 if sizes[2] in (3, 4) or sizes[0] > 4 else 0)
    return len(sizes) == 2 and min(sizes) >= 4


def _image(row: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Height × width, with three colours last if it has them. Other planes go side by side."""
    image = np.squeeze(row.reshape(shape))
    if image.ndim == 2:
        return image
    planes = np.moveaxis(image, 2, 0) if image.shape[2] in (3, 4) or len(image) > 4 else image
    return np.dstack(list(planes[:3])) if len(planes) in (3, 4) else np.hstack(list(planes))


def images_across(shape: Sequence[int]) -> int:
    """Wide images, such as maps, need more room than square ones."""
    height, width = _image(np.empty(shape, bool), shape).shape[:2]
    return 4 if width >= 1.5 * height or width > 64 else 10


def _grid(images: list[np.ndarray], columns: int, colours: str) -> Figure:
    """Values run from 0 to 1; missing ones, such as land, get a colour of their own."""
    rows = math.ceil(len(images) / columns)
    height, width = images[0].shape[:2]
    figure = _figure(9, min(10.0, rows * (9 * height / (columns * width) + 0.25)))
    palette = require("matplotlib", "report", "A figure").colormaps[colours]
    palette = palette.with_extremes(bad="#b8b09a")
    cells = figure.subplots(rows, columns, squeeze=False)
    for axes in cells.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, image in zip(cells.flat, images, strict=False):
        shown = image.clip(0, 1) if image.ndim == 2 else np.nan_to_num(image, nan=1).clip(0, 1)
        axes.imshow(shown, cmap=palette, vmin=0, vmax=1, interpolation="nearest")
    return figure


def components(
    weights: Matrix, shape: Sequence[int], count: int = 30, shares: np.ndarray | None = None
) -> Figure:
    """Show components as images, numbered from 1, each scaled to its own peak.

    Parameters
    ----------
    weights : ndarray or sparse array
        A reducer's `components_`.
    shape : sequence of int
        An image's height and width, and perhaps its colours.
    count : int, default=30
        How many of the first components to show.
    shares : ndarray, optional
        Each one's fraction of the variance, for its title.

    Returns
    -------
    matplotlib.figure.Figure
        A figure that no window shows yet.

    Examples
    --------
    >>> import streamelm
    >>> from sklearn.datasets import load_digits
    >>> x, y = load_digits(return_X_y=True)
    >>> model = streamelm.PCA(10).fit(x)
    >>> figure = streamelm.figures.components(model.components_, (8, 8))
    """
    weights = dense(weights[:count])
    peaks = np.maximum(np.nanmax(np.abs(weights), axis=1, keepdims=True), np.finfo(float).tiny)
    is_signed = np.nanmin(weights) < 0
    values = weights / peaks / 2 + 0.5 if is_signed else weights / peaks
    images = [_image(row, shape) for row in values]
    figure = _grid(images, images_across(shape), "RdBu_r" if is_signed else "gray_r")
    for i, axes in enumerate(figure.axes[: len(images)]):
        title = f"{i + 1}" if shares is None else f"{i + 1}: {100 * shares[i]:.3g}%"
        axes.set_title(title, fontsize="small", pad=2)
    return figure


def reconstructions(
    originals: np.ndarray, rebuilt: np.ndarray, shape: Sequence[int], count: int = 10
) -> Figure:
    """Show some rows as images, each above its reconstruction.

    Parameters
    ----------
    originals : ndarray of shape (n_rows, n_features)
        The rows.
    rebuilt : ndarray of shape (n_rows, n_features)
        Their reconstructions.
    shape : sequence of int
        An image's height and width, and perhaps its colours.
    count : int, default=10
        How many rows to show, spread over those given.

    Returns
    -------
    matplotlib.figure.Figure
        A figure that no window shows yet.

    Examples
    --------
    >>> import streamelm
    >>> from sklearn.datasets import load_digits
    >>> x, y = load_digits(return_X_y=True)
    >>> model = streamelm.PCA(10).fit(x)
    >>> rebuilt = model.inverse_transform(model.transform(x))
    >>> figure = streamelm.figures.reconstructions(x, rebuilt, (8, 8))
    """
    chosen = np.unique(np.linspace(0, len(originals) - 1, count).astype(int))
    rows = np.concatenate([originals[chosen], rebuilt[chosen]]).astype(float)
    low, high = np.nanmin(rows[: len(chosen)]), np.nanmax(rows[: len(chosen)])
    figure = _grid(
        [_image((row - low) / (high - low or 1), shape) for row in rows], len(chosen), "gray"
    )
    figure.axes[0].set_ylabel("original", fontsize="small")
    figure.axes[len(chosen)].set_ylabel("rebuilt", fontsize="small")
    return figure
