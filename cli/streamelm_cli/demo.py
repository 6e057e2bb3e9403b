"""A first run on real images, with no download."""

import importlib.util
import shlex
from pathlib import Path

import click

from streamelm.errors import StreamelmError

PATCH, STRIDE = 16, 3


def _write_patches(path: Path, force: bool) -> None:
    """Patches of the two photographs that ship with scikit-learn (CC BY 2.0: danielbuechele and
    vultilion, on Flickr)."""
    import numpy as np
    from sklearn.datasets import load_sample_images

    from streamelm.data.opening import open_data
    from streamelm.data.writers.outputs import Output
    from streamelm.engine.engine import Engine
    from streamelm.jobs.convert import convert
    from streamelm.settings import RunSettings

    shape = (PATCH, PATCH, 3)
    photos = np.stack(load_sample_images().images)
    windows = np.lib.stride_tricks.sliding_window_view(photos, shape, axis=(1, 2, 3))
    patches = windows[:, ::STRIDE, ::STRIDE].reshape(-1, PATCH * PATCH * 3)
    with Engine(RunSettings(progress=False)) as engine:
        convert(open_data(patches.reshape(-1, *shape)), engine, Output(path, force))
    click.echo(f"Wrote {len(patches):,} patches of two photographs to {path}.")


@click.command()
@click.argument(
    "folder", default="streamelm-demo", type=click.Path(file_okay=False, path_type=Path)
)
@click.option("--force", is_flag=True, help="Replace the files of an earlier demo.")
@click.pass_context
def demo(ctx: click.Context, folder: Path, force: bool) -> None:
    """Fit and transform some images in FOLDER, and show the commands."""
    data, model, codes, report = (
        folder / name for name in ("patches.zarr", "model.npz", "codes.zarr", "report.html")
    )
    for path in (data, model, codes, report):
        if path.exists() and not force:
            raise StreamelmError(f"{path} exists; replace it with --force, or name another folder.")
    can_draw = importlib.util.find_spec("matplotlib") is not None
    folder.mkdir(parents=True, exist_ok=True)
    _write_patches(data, force)
    commands = [
        ["fit", data, "--method", "selm", "--L", 64, "-o", model],
        ["transform", model, data, "-o", codes],
        ["evaluate", model, data, *(["--report", report] if can_draw else [])],
    ]
    for command in commands:
        words = [*map(str, command), *(["--force"] if force else [])]
        click.echo(f"\n$ streamelm {shlex.join(words)}")
        ctx.find_root().command.main(words, "streamelm", standalone_mode=False)
    hint = 'For a report with images: pip install "streamelm[report]".'
    click.echo(f"\nOpen {report} in a browser." if can_draw else f"\n{hint}")


COMMANDS = [demo]
