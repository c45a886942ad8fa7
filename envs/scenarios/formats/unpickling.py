"""Unpickles NumPy arrays and built-in values, and nothing that could run code.

A pickle never gets NumPy's own constructors or dtypes, with which it could read raw bytes as pointers.
"""

import io
import math
import pickle
from typing import Any

import numpy as np

from envs.scenarios.formats.contents import Unsuitable


def unpickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self._code, self._order = str(code), "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._order = state[1]

    def resolve(self) -> np.dtype:
        dtype = np.dtype(self._code).newbyteorder(self._order)  # type: ignore[arg-type]
        if dtype.kind not in "biufcSUO":
            raise ValueError(f"an array has the dtype {dtype}")
        return dtype


class _Array(np.ndarray):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        version, shape, dtype, is_fortran, data = state
        if isinstance(data, list) and len(data) != math.prod(shape):
            raise ValueError("an array is cut short")
        super().__setstate__((version, shape, _Dtype.resolve(dtype), is_fortran, data))


class _Dict(dict):
    """Stands in for its subclasses, which may come with a default or with attributes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__()


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, _Dtype.resolve(dtype)).reshape(shape, order=order).view(_Array)


_NUMPY = {
    "dtype": _Dtype,
    "ndarray": None,  # only ever an argument of the next
    "_reconstruct": lambda *arguments: np.empty(0).view(_Array),
    "_frombuffer": _from_buffer,
    "scalar": lambda dtype, data: np.frombuffer(data, _Dtype.resolve(dtype))[0].item() if data else "",
}
_OTHERS = {
    **{
        (module, kind.__name__): kind
        for module in ("builtins", "__builtin__")
        for kind in (set, frozenset, complex, int, float, list, dict)
    },
    ("__builtin__", "bytes"): lambda: b"",
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),  # bytes, under protocol 2
    ("collections", "OrderedDict"): _Dict,
    ("collections", "defaultdict"): _Dict,
    ("metadrive.scenario.scenario_description", "ScenarioDescription"): _Dict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY:
            return _NUMPY[name]
        if (module, name) in _OTHERS:
            return _OTHERS[module, name]
        raise Unsuitable(
            f"asks for {module}.{name}, which could run code. Save it with NumPy arrays and built-ins alone."
        )
