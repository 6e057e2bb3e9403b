"""The scikit-learn estimators."""

from streamelm.estimators.classes import ELMAE, SELMAE
from streamelm.estimators.stored import load, merge

__all__ = ["ELMAE", "SELMAE", "load", "merge"]
