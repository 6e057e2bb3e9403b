"""Dataclasses that can be stored as JSON and arrays, with no pickle, and hashed by their values."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

_CSR_PARTS = ("data", "indices", "indptr", "shape")
_KINDS: dict[str, type] = {}


class Record:
    """A dataclass that files know by its `kind` and the names of its fields, never by its class."""

    kind: ClassVar[str]
    is_all_arrays: ClassVar[bool] = False  # its scalars too, so that NumPy alone can use it

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind:
            cls.kind = kind
            _KINDS[kind] = cls


def fields_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields by name. Unlike `dataclasses.asdict`, it copies nothing."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def to_json(value: object, key: str, arrays: dict[str, Any]) -> Any:
    """`value` as plain JSON values. Its arrays go into `arrays`, under dotted keys below `key`."""

    def each(named: Mapping[Any, object]) -> dict[str, Any]:
        return {
            n: to_json(v, f"{key}.{n}".replace("/.", "/").lstrip("."), arrays)
            for n, v in named.items()
        }

    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    if hasattr(value, "indptr"):
        arrays |= {f"{key}:{part}": getattr(value, part) for part in _CSR_PARTS}
        return {"array": key}
    if isinstance(value, Record):
        fields = fields_of(value)
        if value.is_all_arrays:
            fields |= {name: np.array(item) for name, item in fields.items() if np.isscalar(item)}
        return {"kind": value.kind, **each(fields)}
    if isinstance(value, dict):
        return {"items": each(value)}
    if isinstance(value, tuple | list):
        return list(each(dict(enumerate(value))).values())
    return value.item() if isinstance(value, np.generic) else value


def from_json(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The way back from `to_json`. Lists come back as tuples."""
    if isinstance(tree, list):
        return tuple(from_json(item, arrays) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "kind" in tree:
        fields = {name: from_json(item, arrays) for name, item in tree.items() if name != "kind"}
        return _KINDS[tree["kind"]](**fields)
    if "items" in tree:
        return {name: from_json(item, arrays) for name, item in tree["items"].items()}
    array = stored_array(arrays, tree["array"])
    return array if array.ndim else array.item()


def stored_array(arrays: Mapping[str, np.ndarray], key: str) -> Any:
    """The dense or CSR array under `key`."""
    if key in arrays:
        return arrays[key]
    import scipy.sparse

    *parts, shape = (arrays[f"{key}:{part}"] for part in _CSR_PARTS)
    matrix = scipy.sparse.csr_array(tuple(parts), tuple(shape))
    matrix.check_format()
    return matrix


def digest(*values: Any) -> str:
    """A hash of plain values, arrays and dataclasses. The names of classes and fields have no say."""
    state = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            state.update(f"{value.dtype}{value.shape}".encode())
            state.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif hasattr(value, "indptr"):
            state.update(digest(value.shape, value.indptr, value.indices, value.data).encode())
        elif dataclasses.is_dataclass(value):
            state.update(digest(*fields_of(value).values()).encode())
        elif isinstance(value, dict):
            state.update(digest(*sorted(value.items())).encode())
        elif isinstance(value, tuple | list):
            state.update(digest(*value).encode())
        else:
            state.update(f"{value.item() if isinstance(value, np.generic) else value!r};".encode())
    return state.hexdigest()
