"""A lone zarr array has no place for coordinates, so `convert` notes them in its attributes."""

import posixpath
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamelm.data import dates
from streamelm.data.readers.members import Member
from streamelm.data.schema import Coordinate


def as_note(coordinates: Mapping[str, Coordinate], attributes: Mapping[str, str]) -> dict[str, Any]:
    """In plain values, with dates as CF has them."""
    noted = {
        name: {"dims": each.dims, "values": each.values.tolist(), "attributes": each.attributes}
        for name, each in zip(coordinates, map(dates.as_numbers, coordinates.values()), strict=True)
    }
    return {"coordinates": noted, "attributes": dict(attributes)}


def with_noted(members: Mapping[str, Member], note: Mapping[str, Any]) -> Mapping[str, Member]:
    """The members, as if the file held those coordinates beside its array."""
    added = {
        name: Member(np.array(each["values"]), each["attributes"], tuple(each["dims"]))
        for name, each in note["coordinates"].items()
    }
    path = "" if members[""].is_matrix else "X"
    attributes = members[path].attributes | note["attributes"] | {"coordinates": " ".join(added)}
    # They also go below the array, since the labels beside it may have the name of one.
    below = {posixpath.join(path, name): member for name, member in added.items()}
    below[path] = replace(members[path], attributes=attributes)
    return ChainMap(below, members, added)  # type: ignore[arg-type]
