"""Whether the code that a replacement would skip is the code that our tests compare it with.

A replacement names the methods that it stands in for. Whatever those call by name counts too, to
any depth. Each function must be torch's, ours, or a library's whose text we know.
"""

import ast
import dis
import hashlib
import linecache
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from . import _C
from ._torch import HOOKS, SKIPPING_MODULES, why_off

Place = tuple[Any, str]  # an attribute of a class or of a Python module
_TORCH, _OURS = (os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
_NOT_CODE = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


class Inspection(NamedTuple):
    """What was found in one class. It holds for as long as the bindings do."""

    bindings: tuple[tuple[Any, str, Any], ...]  # (owner, name, value)
    methods: tuple[str, ...]  # which an instance could replace too
    digest: str  # of the library's functions
    reason: str | None  # why the code must not be skipped
    learned: Any


class Skipped:
    """The code that one replacement does not run."""

    library = _TORCH  # the folder of the library, if it is another than torch
    ignored: tuple[str, ...] = ()  # methods that no replaced call would reach

    def __init__(
        self,
        methods: Sequence[str] = (),
        known: Collection[str] = ("",),
        also: Sequence[Place] = (),
        hooks: tuple[Place, ...] = (),
        reads: Sequence[str] = (),
        learn: Callable[[Any], Any] = lambda kind: None,
    ) -> None:
        """`hooks` are attributes that must be empty, of the module itself where the owner is None.

        `reads` names methods that may hold any code, because `learn` works out what they do.
        """
        self.methods, self.known, self.also, self.reads = methods, known, also, reads
        self.hooks, self.learn = hooks, learn
        # Patches come and go, as while torch exports, so a class's first state is kept too.
        self._found: dict[type, tuple[Inspection, ...]] = {}

    def inspect(self, kind: type) -> Inspection | None:
        """Dynamo gets None for a class that has changed since eager code last asked."""
        earlier = self._found.get(kind, ())
        if is_dynamo_compiling():  # which guards each attribute that it sees read
            for found in earlier:
                if all(
                    getattr(owner, name, None) is value for owner, name, value in found.bindings
                ):
                    return found
            return None
        for found in earlier:
            if _C.holds(found.bindings, (), (), None, {}):
                return found
        found = _Walk(self, kind).result()
        self._found[kind] = *earlier[:1], *earlier[1:][-2:], found
        return found

    def check(self, module: nn.Module) -> tuple[str | None, Any]:
        """Why this code of the module must not be skipped, if so; and what `learn` found."""
        own = module.__dict__
        if not is_dynamo_compiling():
            for found in self._found.get(type(module), ()):
                if _C.holds(found.bindings, self.hooks, found.methods, module, own):
                    return found.reason, found.learned
        now = self.inspect(type(module))
        if now is None:
            return "its class has changed since it last ran without the compiler", None
        for owner, name in self.hooks:
            if getattr(module if owner is None else owner, name, None):
                return "it has hooks", None
        for name in now.methods:
            if name in own and not is_override(getattr(own[name], "__func__", None)):
                return f"it has its own {name}()", None
        return now.reason, now.learned

    def sources_of(self, function: FunctionType, kind: type) -> Sequence[Place] | None:
        """For code that the library has generated, the code that it stands for."""
        return None

    def unknown_release(self) -> str:
        return "its code is not that of a release that gcn_ext was tested with"


# The options for a replacement of a module's whole call.
CALL: dict[str, Any] = {
    "methods": ("__call__", "forward"),
    "also": [(nn.Module, "__call__")],
    "hooks": HOOKS,
}


def is_override(function: object) -> bool:
    """Whether it is a method from `accelerate`, which goes on to that of the next class."""
    return type(function) is FunctionType and function.__code__.co_filename.startswith(
        os.path.join(_OURS, "_accelerate")
    )


def named_by(function: FunctionType, kind: type) -> Iterator[Place]:
    """The globals that a function loads, with their attributes, and the attributes of its self."""
    codes, home = [function.__code__], _Globals()
    home.__dict__ = function.__globals__
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        owner: Any = None  # of the attribute that the next instruction may load
        for step in _instructions(code):
            name = step.argval
            owner = home if step.opname == "LOAD_GLOBAL" else owner
            if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
                if owner is kind or name in getattr(owner, "__dict__", ()):
                    yield owner, name
                value = getattr(owner, "__dict__", {}).get(name)
                owner = value if isinstance(value, ModuleType) else None
            elif step.opname != "EXTENDED_ARG":
                last = name[-1] if isinstance(name, tuple) and name else name  # some load two
                is_variable = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
                owner = kind if is_variable and last == "self" else None


@lru_cache(1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


class _Globals:
    """A function's globals, as attributes."""


class _Walk:
    def __init__(self, skipped: Skipped, kind: type) -> None:
        self.skipped, self.kind = skipped, kind
        self.bindings: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self.methods: list[str] = []
        self.texts: set[tuple[str, str]] = set()
        self.reason: str | None = None

    def result(self) -> Inspection:
        skipped, kind = self.skipped, self.kind
        read: list[Place] = []
        for name in skipped.reads:
            self.methods.append(name)
            if isinstance(function := self.bind(kind, name), FunctionType):
                self.bind(function, "__code__")
                read += [place for place in named_by(function, kind) if place[0] is not kind]
        for owner, name in (*((kind, name) for name in skipped.methods), *skipped.also):
            self.visit(owner, name)
        for place in read:
            self.bind(*place)
        digest = short_hash(sorted(self.texts)) if self.texts else ""
        self.reason = why_off(SKIPPING_MODULES) or self.reason
        reason = self.reason or (None if digest in skipped.known else skipped.unknown_release())
        bindings = tuple(self.bindings.values())
        return Inspection(bindings, tuple(self.methods), digest, reason, skipped.learn(kind))

    def bind(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        self.bindings[_key(owner, name)] = owner, name, value
        return value

    def visit(self, owner: Any, name: str) -> None:
        is_method, value = isinstance(owner, type), getattr(owner, name, None)
        is_code = callable(value) and not isinstance(value, type)
        if not is_code or _key(owner, name) in self.bindings or self.is_other_library(owner):
            return
        if name in self.skipped.ignored:
            return
        self.bind(owner, name)
        if owner is self.kind:
            self.methods.append(name)
        while is_method and is_override(value):
            defining = next(base for base in owner.__mro__ if name in vars(base))
            owner = defining.__base__
            value = self.bind(owner, name)
        self.judge(value, name, is_method)

    def is_other_library(self, owner: object) -> bool:
        """Such as `warnings`, or an add-on for a kind of input that we leave to the library."""
        folders = _TORCH, self.skipped.library
        return type(owner) is ModuleType and not getattr(owner, "__file__", "").startswith(folders)

    def judge(self, function: Any, name: str, is_method: bool) -> None:
        names = name, name.lstrip("_"), f"_sparse_{name}"  # torch exports some under other names
        has_its_name = name == "__call__" or getattr(function, "__name__", "") in names
        if isinstance(function, BuiltinFunctionType) and has_its_name:
            return
        path = self.bind(function, "__code__").co_filename if type(function) is FunctionType else ""
        if path.startswith((_TORCH, _OURS)) and has_its_name:
            if name != "forward":  # the insides of torch are torch's business
                for owner, called in named_by(function, self.kind) if is_method else ():
                    if owner is self.kind:
                        self.visit(owner, called)
                return
        elif path and (sources := self.skipped.sources_of(function, self.kind)) is not None:
            for place in sources:
                self.visit(*place)
        elif path.startswith(self.skipped.library):
            self.texts.add((name.removeprefix("_orig_"), _digest(function.__code__)))
            for cell in function.__closure__ or ():  # what a decorator wraps
                if isinstance(cell.cell_contents, FunctionType):
                    self.judge(cell.cell_contents, name, is_method)
        else:
            own = f"it has its own {name}()" if is_method else f"{name}() has been replaced"
            self.reason = self.reason or own
            return
        for place in named_by(function, self.kind):
            self.visit(*place)


def _key(owner: object, name: str) -> tuple[int, str]:
    return id(vars(owner) if type(owner) is _Globals else owner), name


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _digest(code: CodeType) -> str:
    """Of a function's syntax, which is the same in every Python. It is "" without a source file."""
    node = _definitions(code.co_filename).get(code.co_firstlineno)
    return short_hash(_syntax(node)) if node else ""


@cache
def _definitions(path: str) -> dict[int, ast.FunctionDef]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(path))))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return {(f.decorator_list[0] if f.decorator_list else f).lineno: f for f in functions}


def _syntax(node: object) -> object:
    """Without docstrings and annotations, which change more often than what code does."""
    if isinstance(node, list):
        code = [n for n in node if not (type(n) is ast.Expr and type(n.value) is ast.Constant)]
        return [_syntax(n) for n in code]
    if isinstance(node, ast.JoinedStr):  # Python 3.12 parses these differently
        return "text"
    if isinstance(node, ast.AST):
        fields = [value for name, value in ast.iter_fields(node) if name not in _NOT_CODE]
        return type(node).__name__, [_syntax(value) for value in fields]
    return node
