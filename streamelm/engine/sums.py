"""Sums: the named arrays that a pass adds up, and the one way to join them."""

import numpy as np

Sums = dict[str, np.ndarray]


def add_into(total: Sums, more: Sums) -> Sums:
    """Join `more` into `total`, which takes over the arrays that it lacks.

    Arrays add up, except that those named min_… and max_… keep their extremes, and of two named
    top_… the one with the larger first element stays. Those named stack_… are rows that are kept.
    """
    for name, array in more.items():
        if name not in total:
            total[name] = array
        elif name.startswith("min_"):
            np.minimum(total[name], array, out=total[name])
        elif name.startswith("max_"):
            np.maximum(total[name], array, out=total[name])
        elif name.startswith("top_"):
            total[name] = array if array[0] > total[name][0] else total[name]
        elif name.startswith("stack_"):
            total[name] = np.concatenate([total[name], array])
        else:
            total[name] += array
    return total


def merged(*parts: Sums) -> Sums:
    """The total of `parts`, which are left as they are."""
    total: Sums = {}
    for part in parts:
        add_into(total, {k: v if k in total else np.array(v) for k, v in part.items()})
    return total
