"""Keeps an estimator's signature short in `help`, so that its parameters are explained early."""

import inspect
from typing import Any


class _OneLine(inspect.Signature):
    def format(self, *, max_width: int | None = None, **options: Any) -> str:
        """pydoc asks for a width, which would put each of some twenty parameters on its own line."""
        return super().format(**options)


class ClassSignature:
    """As a class's `__signature__`, gives that of the `__init__` which `dataclass` adds later."""

    def __get__(self, instance: object, owner: Any) -> inspect.Signature:
        _, *parameters = inspect.signature(owner.__init__).parameters.values()
        return _OneLine(parameters)
