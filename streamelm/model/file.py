"""The model file: one .npz with a JSON header and no pickle. docs/model-format.md describes it."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import IO, Any

import numpy as np

from streamelm.data.locations import Location, PathLike
from streamelm.errors import StreamelmError, reason
from streamelm.model import format_1
from streamelm.model.checks import check_model
from streamelm.model.state import FitState, Model
from streamelm.records import from_json, to_json
from streamelm.settings import MethodSettings

FORMAT = 2
# Other fields' arrays are stored under the field's name. These are what NumPy users look for.
_KEYS = {"solution": "", "context": "", "classes": "labels.classes"}
_PLAIN = ("method", "settings", "reducer")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
)

# Makes a method's settings from its name and their values; None for a method that is not known.
type SettingsOf = Callable[[str, dict[str, Any]], MethodSettings | None]


def _header_of(model: Model, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    header = {"streamelm_format": FORMAT, "method": model.method, "settings": vars(model.settings)}
    for name in (field.name for field in fields(Model) if field.name not in _PLAIN):
        header[name] = to_json(getattr(model, name), prefix + _KEYS.get(name, name), arrays)
    return header | {
        "reducer": model.reducer and _header_of(model.reducer, f"{prefix}reducer/", arrays)
    }


def write_model(model: Model, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}
    header = json.dumps(_header_of(model, "", arrays))
    np.savez(file, header=np.array(header), **arrays)


def _read_header(archive: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    header = json.loads(str(archive["header"])) if "header" in archive else None
    return header if isinstance(header, dict) and "streamelm_format" in header else None


def is_model(path: PathLike) -> bool:
    """Whether the file has a model's header; it may still be damaged."""
    try:
        with Location.parse(path).open() as file:
            return zipfile.is_zipfile(file) and _read_header(np.lib.npyio.NpzFile(file)) is not None
    except ValueError, zipfile.BadZipFile:
        return False


def _model(
    header: dict[str, Any],
    archive: Mapping[str, np.ndarray],
    settings_of: SettingsOf,
    prefix: str,
    *,
    only_to_apply: bool,
) -> Model:
    settings = (
        settings_of(header["method"], header["settings"])
        if header["streamelm_format"] <= FORMAT
        else None
    )
    if settings is None:
        raise NewerError(f"format {header['streamelm_format']}, method {header['method']}")
    reducer = header["reducer"] and _model(
        header["reducer"], archive, settings_of, f"{prefix}reducer/", only_to_apply=only_to_apply
    )
    if header["streamelm_format"] == 1:
        parts = format_1.migrated(header, archive, prefix, reducer, only_to_apply=only_to_apply)
    else:
        if only_to_apply:
            header |= {"sums": header["sums"] | {"products": None}, "holdings": []}
        names = {"solution", *(field.name for field in fields(FitState))} - {*_PLAIN}
        parts = {name: from_json(header[name], archive) for name in names & header.keys()}
    model = Model(method=header["method"], settings=settings, reducer=reducer, **parts)
    check_model(model)
    return model


class NewerError(Exception):
    """Its argument says what is not known here."""


def read_model(path: PathLike, settings_of: SettingsOf, *, only_to_apply: bool = False) -> Model:
    """With `only_to_apply`, the large sums stay on disk."""
    location = Location.parse(path)
    if os.path.isdir(location.path):
        raise StreamelmError(
            f"{location} is a folder, not a model; the model comes before the data."
        )
    with location.open() as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            if header := _read_header(archive):
                return _model(header, archive, settings_of, "", only_to_apply=only_to_apply)
        except NewerError as error:
            raise StreamelmError(
                f"{location} is from a newer streamelm ({error}); upgrade to open it."
            ) from None
        except _DAMAGE as error:
            raise StreamelmError(
                f"{location} is damaged, or is not a streamelm model ({reason(error)}); restore it "
                "or fit again."
            ) from None
    raise StreamelmError(f"{location} is not a streamelm model; `fit` makes one.")
