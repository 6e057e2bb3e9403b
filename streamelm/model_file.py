"""The model file: one .npz with a JSON header and no pickle. docs/model-format.md describes it."""

import dataclasses
import json
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from streamelm.compute.frame import Frame
from streamelm.encoder import Layer
from streamelm.errors import StreamelmError
from streamelm.io import locations
from streamelm.io.source import Layout
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import Moments
from streamelm.settings import METHOD_SETTINGS

FORMAT = 1


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def write_model(model: Model, file: IO[bytes]) -> None:
    tally, basis = model.tally, model.tally.basis
    layout = _fields(tally.layout)
    groups = {
        "sample": _fields(basis.sample),
        "frame": _fields(basis.frame),
        "encoder": _fields(basis.encoder) if basis.encoder else {},
        "frozen": basis.arrays,
        "layout": {"left_out": layout.pop("left_out")},
        "sums": tally.sums,
    }
    arrays: dict[str, Any] = dict(model.arrays)
    for group, members in groups.items():
        arrays |= {f"{group}.{name}": value for name, value in members.items()}
    header = {
        "streamelm_format": FORMAT,
        "method": tally.method,
        "settings": _fields(tally.settings),
        "layout": layout,
        "scale": basis.scale,
        "is_double": tally.is_double,
        "parts": tally.parts,
        "notes": tally.notes,
        "figures": model.figures,
        "arrays": sorted(arrays),
    }
    np.savez(file, header=np.array(json.dumps(header)), **arrays)


def _header(archive: Any) -> dict[str, Any] | None:
    if "header" not in getattr(archive, "files", ()):
        return None
    header = json.loads(str(archive["header"]))
    return header if isinstance(header, dict) and "streamelm_format" in header else None


def is_model(location: str) -> bool:
    """Whether the file has a model's header; it may still be damaged."""
    try:
        with locations.open_file(locations.resolved(location)) as file:
            return zipfile.is_zipfile(file) and _header(np.lib.npyio.NpzFile(file)) is not None
    except (ValueError, zipfile.BadZipFile):
        return False


def _tuples(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _model(header: dict[str, Any], archive: Any) -> Model:
    groups: dict[str, dict[str, Any]] = {"": {}, "encoder": {}, "frozen": {}}
    for key in header["arrays"]:
        group, _, name = key.partition(".") if "." in key else ("", "", key)
        groups.setdefault(group, {})[name] = archive[key]
    encoder = {name: v if v.ndim else v.item() for name, v in groups["encoder"].items()}
    basis = Basis(
        header["scale"],
        Moments(**groups["sample"]),
        Frame(**groups["frame"]),
        Layer(**encoder) if encoder else None,
        groups["frozen"],
    )
    tally = Tally(
        header["method"],
        METHOD_SETTINGS[header["method"]](**header["settings"]),
        Layout(
            **{name: _tuples(value) for name, value in header["layout"].items()}, **groups["layout"]
        ),
        basis,
        groups["sums"],
        header["is_double"],
        tuple(header["parts"]),
        tuple(header["notes"]),
    )
    return Model(tally, groups[""], header["figures"])


def read_model(location: str) -> Model:
    with locations.open_file(locations.resolved(location)) as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            header = _header(archive)
            if header is None:
                raise StreamelmError(f"{location} is not a streamelm model; `fit` makes one.")
            if header["streamelm_format"] > FORMAT or header["method"] not in METHOD_SETTINGS:
                raise StreamelmError(
                    f"{location} is from a newer streamelm (format {header['streamelm_format']}, "
                    f"method {header['method']}); upgrade to open it."
                )
            return _model(header, archive)
        except StreamelmError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            KeyError,
            TypeError,
            ValueError,
            NotImplementedError,
            RuntimeError,
        ) as error:
            raise StreamelmError(
                f"{location} is damaged, or is not a streamelm model ({locations.reason(error)}); "
                "restore it or fit again."
            ) from None
