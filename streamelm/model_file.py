"""The model file: one .npz with a JSON header and no pickle. docs/model-format.md describes it."""

import dataclasses
import json
import os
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
_LARGE_BYTES = 1 << 26
_LARGE_SUMS = [f"sums.{name}" for name in ("gram", "cross", "scatter", "stack_hidden")]
_CSR_PARTS = ("data", "indices", "indptr", "shape")
_PLAIN_FIELDS = ("is_double", "is_additive", "parts", "notes")


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _flattened(model: Model, prefix: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays. A CSR array becomes four, and a reducer's go under `reducer/`."""
    tally, basis, layout = model.tally, model.tally.basis, _fields(model.tally.layout)
    groups = {
        "": model.arrays,
        "sample.": _fields(basis.sample),
        "frame.": _fields(basis.frame),
        "encoder.": _fields(basis.encoder) if basis.encoder else {},
        "frozen.": basis.arrays,
        "layout.": {"left_out": layout.pop("left_out")},
        "labels.": {} if tally.classes is None else {"classes": tally.classes},
        "sums.": tally.sums,
    }
    named = {group + name: value for group in groups for name, value in groups[group].items()}
    arrays: dict[str, Any] = {}
    for key, value in named.items():
        if hasattr(value, "indptr"):
            arrays |= {f"{prefix}{key}:{part}": getattr(value, part) for part in _CSR_PARTS}
        else:
            arrays[prefix + key] = value
    header = {
        "streamelm_format": FORMAT,
        "method": tally.method,
        "settings": _fields(tally.settings),
        "layout": layout,
        "scale": basis.scale,
        **{name: getattr(tally, name) for name in _PLAIN_FIELDS},
        "figures": model.figures,
        "arrays": sorted(named),
        "reducer": None,
    }
    if tally.reducer:
        header["reducer"], more = _flattened(tally.reducer, f"{prefix}reducer/")
        arrays |= more
    return header, arrays


def write_model(model: Model, file: IO[bytes]) -> None:
    header, arrays = _flattened(model, "")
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


def _array(archive: Any, key: str) -> Any:
    if key in archive:
        return archive[key]
    import scipy.sparse

    *parts, shape = (archive[f"{key}:{part}"] for part in _CSR_PARTS)
    matrix = scipy.sparse.csr_array(tuple(parts), tuple(shape))
    matrix.check_format()
    return matrix


def _model(header: dict[str, Any], archive: Any, prefix: str = "") -> Model:
    groups: dict[str, dict[str, Any]] = {"": {}, "encoder": {}, "frozen": {}, "labels": {}}
    for key in header["arrays"]:
        group, _, name = key.partition(".") if "." in key else ("", "", key)
        groups.setdefault(group, {})[name] = _array(archive, prefix + key)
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
        classes=groups["labels"].get("classes"),
        reducer=header["reducer"] and _model(header["reducer"], archive, f"{prefix}reducer/"),
        **{name: _tuples(header[name]) for name in _PLAIN_FIELDS},
    )
    return Model(tally, groups[""], header["figures"])


def read_model(location: str, *, only_to_apply: bool = False) -> Model:
    """With `only_to_apply`, a large file's large sums stay on disk."""
    if os.path.isdir(location):
        raise StreamelmError(
            f"{location} is a folder, not a model; the model comes before the data."
        )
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
            if only_to_apply and file.seek(0, os.SEEK_END) > _LARGE_BYTES:
                header["arrays"] = [key for key in header["arrays"] if key not in _LARGE_SUMS]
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
