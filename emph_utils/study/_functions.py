"""Fingerprints of a recipe's own functions, and of all that they read, so that an edit shows."""

import copyreg
import dis
import inspect
import re
import sys
import sysconfig
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from emph_utils.study.runs import Run, digest

# By what is fingerprinted, and then by how: a function's bytecode holds for one Python alone.
Fingerprints = dict[str, dict[str, str]]
_PYTHON = f"bytecode {sys.version_info.major}.{sys.version_info.minor}"
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# These vary with what else was compiled beside a function.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}
_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
_MACHINERY = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "_abc_impl"}
_MACHINERY |= {"__static_attributes__", "__annotations__", "__slotnames__"}


def fingerprints(run: Run) -> Fingerprints:
    """Those of the run's functions and its teachers'. A saved model's recipe has none."""
    found: Fingerprints = {}
    for part in {part: None for each in (run, *run.teachers) for part in each.recipe.own_parts}:
        if part.function is not None:
            name = f"the {type(part).__name__.lower()} {part.name!r}"
            walk = _Walk(part.function)
            walk.note(name, part.function)
            found |= walk.found
    return found


def changes(recorded: Fingerprints, now: Fingerprints) -> list[str]:
    """What differs, by the most exact way that both have."""
    changed = []
    for name in filter(now.__contains__, recorded):
        shared = [way for way in now[name] if way in recorded[name]]
        if shared and now[name][shared[0]] != recorded[name][shared[0]]:
            changed.append(name)
    return changed


def comparable(recorded: Fingerprints | None, now: Fingerprints) -> bool:
    """Whether `changes` would see an edit."""
    if recorded is None:
        return not now
    return all(now[name].keys() & recorded[name].keys() for name in now.keys() & recorded.keys())


class _Walk:
    """Follows the user's own code and values. An installed library's count by their names."""

    def __init__(self, function: object) -> None:
        self.found: Fingerprints = {}
        self._seen: dict[int, object] = {}
        self._home = str(getattr(function, "__module__", "")).partition(".")[0]

    def note(self, name: str, value: object, attributes: tuple[str, ...] = ()) -> None:
        self.found[name] = {"value": digest(self._describe(name, value, attributes))}

    def _is_own(self, module: str | None) -> bool:
        package = str(module).partition(".")[0]
        if package in ("emph_utils", "torch") or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        return package in (self._home, "__main__") or not file.startswith(_LIBRARIES)

    def _describe(self, name: str, value: Any, attributes: tuple[str, ...] = ()) -> object:
        """`attributes` are the names that the code may look up in a module."""
        if value is None or isinstance(value, str | bytes | int | float):
            return [type(value).__name__, str(value)]
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(name, each)) for each in value)
        if type(value) is tuple:
            return [self._describe(f"{name}[{n}]", each) for n, each in enumerate(value)]
        if isinstance(value, ModuleType):
            for each in attributes if self._is_own(value.__name__) else ():
                if each in vars(value):
                    rest = tuple(other for other in attributes if other != each)
                    self.note(f"{name}.{each}", vars(value)[each], rest)
            return value.__name__
        if id(value) in self._seen:
            return "as before"
        self._seen[id(value)] = value
        if isinstance(value, list | Mapping):
            items = value if isinstance(value, list) else value.items()
            return self._describe(name, tuple(items))
        if isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            self._function(name, value)
            return "a function"
        if isinstance(value, type) and self._is_own(value.__module__):
            for member in sorted(vars(value).keys() - _MACHINERY):
                self.note(f"{name}.{member}", vars(value)[member])
            return self._describe(name, value.__bases__)
        if isinstance(value, property):
            return self._describe(name, value.fget)
        if inspect.ismethod(value):
            return self._describe(name, (value.__func__, value.__self__))
        if hasattr(value, "__wrapped__"):
            return self._describe(name, value.__wrapped__)
        if isinstance(value, type) or inspect.isroutine(value):
            return getattr(value, "__name__", None)
        return self._describe(name, _state(value))

    def _function(self, name: str, function: FunctionType) -> None:
        codes = list(_nested(function.__code__))
        ways = {_PYTHON: digest([_instructions(code) for code in codes])}
        with suppress(OSError):  # typed at a prompt, it has no source
            ways["source"] = digest(inspect.getsource(function.__code__).split())
        self.found[f"the code of {name}"] = ways

        read: dict[str, object] = {}
        for code in codes:
            names = [i.argval for i in dis.get_instructions(code) if i.opname in _LOADS]
            read |= {n: function.__globals__[n] for n in names if n in function.__globals__}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        read |= {variable: cell.cell_contents for variable, cell in cells}
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        read["the defaults"] = tuple(each.default for each in parameters)
        attributes = tuple(sorted({each for code in codes for each in code.co_names}))
        for variable, value in sorted(read.items()):
            self.note(f"{variable} in {name}", value, attributes)


def _state(value: Any) -> object:
    """An object as simpler ones: an array's numbers, what pickle would save, or else its repr."""
    if hasattr(value, "tolist"):
        return value.tolist()
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(2)
    except TypeError:
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))
    if isinstance(parts, str):
        return parts
    return tuple(list(each) if isinstance(each, Iterator) else each for each in parts)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> list[object]:
    """Its arguments and its bytecode, without line numbers, comments or a docstring."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL]
    offsets = [each.offset for each in kept]
    listed: list[object] = [code.co_varnames[: code.co_argcount]]
    for each in kept:
        argument = each.argval
        if each.opcode in dis.hasjrel:
            argument = bisect_left(offsets, argument)
        elif each.opname == "KW_NAMES":  # 3.11 leaves these out
            argument = code.co_consts[each.arg or 0]
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif isinstance(argument, CodeType):
            argument = None
        listed.append([each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), repr(argument)])
    return listed
