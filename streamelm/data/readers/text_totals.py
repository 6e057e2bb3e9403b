"""Lines of totals or means at the end of a text table."""

import logging
import re

import numpy as np

from streamelm.errors import StreamelmError

_TOTAL = re.compile(r"(grand |column )?(totals?|totale|sum|summe|gesamt|mean|average|avg)\W*", re.I)
_LAST_ROWS = 3  # that may be totals and means
WATCHED_ROWS = 100  # at the end, whose words are compared with those of the totals

logger = logging.getLogger("streamelm")


class Totals:
    """Watches the rows go by, to tell whether the last ones only sum up the others."""

    def __init__(self, n_features: int) -> None:
        self._n_rows = 0
        self._sums = np.zeros((3, n_features))  # the count, the sum and the squares of each column
        self._last = np.empty((0, n_features))
        self._words: list[list[str]] = []

    def add(self, values: np.ndarray, words: list[list[str]]) -> None:
        """Take the next rows, and the text cells of the last of them."""
        self._n_rows += len(values)
        self._words = (self._words + words)[-WATCHED_ROWS:]
        rows = np.concatenate([self._last, values])
        self._sums += self._sums_of(rows[:-_LAST_ROWS])
        self._last = rows[-_LAST_ROWS:]

    @staticmethod
    def _sums_of(rows: np.ndarray) -> np.ndarray:
        is_present = np.isfinite(rows)
        values = np.where(is_present, rows, 0)
        return np.array([is_present.sum(0), values.sum(0), np.einsum("ij,ij->j", values, values)])

    def _sums_up(self, at: int) -> bool:
        """Whether this of the last rows holds the sums, or the means, of all before it."""
        count, total, squares = self._sums + self._sums_of(self._last[:at])
        with np.errstate(all="ignore"):
            mean = total / count
            std = np.sqrt(squares / count - mean**2)
            can_tell = (count >= 3) & (np.abs(total**2 - squares) > 1e-9 * squares) & (total != 0)
            is_sum = np.abs(self._last[at] - total) <= 1e-3 * np.abs(total)
            is_mean = (np.abs(self._last[at] - mean) <= 1e-3 * std) & (mean % 1 != 0)
        needed = max(1 if count.max() >= 20 else 2, can_tell.sum() / 2)
        return max((is_sum & can_tell).sum(), (is_mean & can_tell).sum()) >= needed

    def footer_rows(self, name: str) -> int:
        """The count of last rows that are both called totals and add up.

        If only one of the two holds, an error asks for `--footer`.
        """
        is_total = [any(map(_TOTAL.fullmatch, words)) for words in self._words]
        for at in range(len(self._last)):
            count = len(self._last) - at
            are_named = (
                all(is_total[-count:]) and not any(is_total[:-count]) and self._n_rows > count
            )
            sums_up = self._sums_up(at) and (count == 1 or is_total[-count])
            if are_named and sums_up:
                logger.warning(
                    f"{name} ends in {count} line(s) of totals, which do not count as rows."
                )
                return count
            if are_named or sums_up:
                raise StreamelmError(
                    f"{name} may end in totals or means, and not in data; leave them out with "
                    f"`--footer {count}`, or keep them with `--footer 0`."
                )
        return 0
