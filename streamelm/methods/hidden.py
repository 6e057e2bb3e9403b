"""The sums of a hidden layer H against a target T, as all extreme learning machines need them."""

import numpy as np

from streamelm.compute.frame import Frame
from streamelm.encoder import ACTIVATIONS
from streamelm.engine.sums import Sums
from streamelm.methods.layers import Stage


def hidden_frame(stage: Stage) -> Frame:
    """The frame of the core in which H is added up: H less its value at the data's centre."""
    activation = ACTIVATIONS[stage.activation]
    centre = activation.core(stage.affine.bias + stage.radial * len(stage.frame.shift))
    return Frame.around(centre, 1 / activation.gain)


def hidden_shift(stage: Stage) -> np.ndarray:
    """What was taken off H itself."""
    activation = ACTIVATIONS[stage.activation]
    return activation.offset + activation.gain * hidden_frame(stage).shift


def centred_products(sums: Sums, target_sum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New arrays for HᵀH and HᵀT, with the exact means taken off both."""
    from streamelm.compute.solvers import add_outer, symmetric

    gram, cross = symmetric(sums["gram"]), np.array(sums["cross"], order="C")
    offset = sums["left_sum"] / sums["rows"]
    add_outer(gram, -offset, sums["left_sum"])
    add_outer(cross, -offset, target_sum)
    return gram, cross


def first_nodes(sums: Sums, nodes: int) -> Sums:
    kept = slice(nodes)
    return sums | {
        "gram": sums["gram"][kept, kept],
        "cross": sums["cross"][kept],
        "left_sum": sums["left_sum"][kept],
    }
