"""Frames and scopes of the analysis: the variables of one call, and what the syntax says of them."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from inspect import getattr_static, ismemberdescriptor
from types import FunctionType

from adryad.introspection import variables
from adryad.udf.analysis import classes
from adryad.udf.analysis.values import PLAIN, State, Value
from adryad.udf.source import Definition

type Variables = dict[str, Value]

_OWN_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and all inside them, but for the insides of nested functions and classes."""
    pending = list(nodes)
    for node in pending:
        yield node
        if not isinstance(node, _OWN_SCOPE):
            pending += ast.iter_child_nodes(node)


def names_bound(nodes: Iterable[ast.AST]) -> Counter[str]:
    """How often each name is assigned. A comprehension's variables are its own."""
    found: Counter[str] = Counter()
    for node in own_nodes(nodes):
        match node:
            case ast.comprehension():
                found.subtract(names_bound([node.target]))
            case ast.alias():
                found[node.asname or node.name.partition(".")[0]] += 1
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.MatchMapping(rest=str(name)):
                found[name] += 1
            case _ if isinstance(defined := getattr(node, "name", None), str):  # As by `def` or `except`.
                found[defined] += 1
    return +found


def variable(function: FunctionType, name: str) -> State:
    """A global or enclosing variable of the function."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return State((id(cells.get(name, function.__globals__)), name), name, function, (name,))


def all_variables(start: object) -> Iterator[State]:
    """Those of all the user's functions and methods that it leads to, found without their source."""
    pending, seen = [start], set()
    for value in pending:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType) and classes.is_followed(value):
            used = variables(value)
            yield from (variable(value, name) for name in used)
            pending += used.values()
        elif isinstance(value, type):
            pending += [*vars(value).values(), *value.__bases__] if classes.is_own(value) else ()
        else:
            wrapped = (getattr_static(value, name, None) for name in ("__func__", "__wrapped__", "func"))
            pending += [type(value), *(x.__get__(value) if ismemberdescriptor(x) else x for x in wrapped)]


class Scope:
    def __init__(self, node: Definition) -> None:
        self.node = node
        self.body: list[ast.stmt] = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        nodes = list(own_nodes(self.body))
        self.parameters = [each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)]
        self.globals = {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
        nonlocals = {name for each in nodes if isinstance(each, ast.Nonlocal) for name in each.names}
        self.bindings = names_bound(self.body) + Counter(self.parameters)
        self.locals = self.bindings.keys() - self.globals - nonlocals
        self.is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes)
        self.catches = any(
            isinstance(each, ast.Try | ast.TryStar | ast.With | ast.AsyncWith) for each in nodes
        )
        # The variables that are assigned once, with what they are assigned.
        self.definitions = {
            target.id: each.value
            for each in nodes
            if isinstance(each, ast.Assign | ast.AnnAssign | ast.NamedExpr) and each.value
            for target in (each.targets if isinstance(each, ast.Assign) else [each.target])
            if isinstance(target, ast.Name) and target.id in self.locals and self.bindings[target.id] == 1
        }


scope_of = lru_cache(maxsize=4096)(Scope)


class Frame:
    def __init__(self, node: Definition, function: FunctionType, outer: Frame | None = None) -> None:
        """A nested definition has the `function` around it, and the `outer` frame that made it."""
        self.scope, self.function, self.outer = scope_of(node), function, outer
        self.variables: Variables = {}
        self.assigned: list[tuple[str, Value]] = []  # An exception may leave any of these in place.
        self.jumps: list[Variables] = []  # At each `break` and `continue`.
        self.returned = self.yielded = PLAIN
        self.has_yielded = False
        self.assigning = PLAIN  # What has been yielded, of the value that is being assigned.

    def home_of(self, name: str) -> Frame | None:
        """The frame whose variable it is. None for one that the function has captured."""
        if name in self.variables or name in self.scope.locals:
            return self
        return self.outer.home_of(name) if self.outer and name not in self.scope.globals else None

    def merge(self, *others: Variables) -> None:
        for other in others:
            for name, value in other.items():
                self.variables[name] = self.variables.get(name, PLAIN) | value

    def mangled(self, attribute: str) -> str:
        owner = self.function.__code__.co_qualname.split(".")[-2:-1]
        is_private = attribute.startswith("__") and not attribute.endswith("__")
        return f"_{owner[0].lstrip('_')}{attribute}" if is_private and owner else attribute
