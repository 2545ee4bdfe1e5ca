"""Writes PyTorch's formulas of sizes in the operator list's form."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from sunward._errors import InputError
from sunward._trace.listing import Json

_SIZE_FUNCTIONS = {
    "Add": "add",
    "Mul": "multiply",
    "FloorDiv": "divide",
    "CleanDiv": "divide",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "Min": "min",
    "Max": "max",
}


class Formulas:
    """`symbols` gives the position in the listing of each of the program's size symbols."""

    def __init__(self, symbols: Mapping[Any, int]) -> None:
        self._symbols = symbols

    def __call__(self, size: Any) -> Json:
        if size.is_Integer:
            return int(size)
        if size in self._symbols:
            return {"symbol": self._symbols[size]}
        if not size.free_symbols <= self._symbols.keys():
            raise InputError(
                "a size or a number here depends on a tensor's data, which is not supported"
            )
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            function, operands = "multiply", [size.base] * int(size.exp)
        elif type(size).__name__ in _SIZE_FUNCTIONS:
            function, operands = _SIZE_FUNCTIONS[type(size).__name__], size.args
        else:
            raise InputError(
                f"the formula {size} of a dimension is not supported; give it one size"
            )
        return reduce(lambda a, b: {"apply": function, "to": [a, b]}, map(self, operands))
