"""The analysis of expressions: the abstract value of each kind."""

import ast
import builtins
import sys
from abc import abstractmethod
from contextlib import suppress
from types import ModuleType

from adryad.introspection import variables
from adryad.udf.analysis import caches
from adryad.udf.analysis.frames import Frame, variable
from adryad.udf.analysis.objects import ABSENT, union
from adryad.udf.analysis.values import (
    AWAITABLE,
    FOREIGN,
    PLAIN,
    Arguments,
    Bound,
    Closure,
    Derived,
    Known,
    State,
    Value,
    objects_in,
    one,
)
from adryad.udf.analysis.yields import Yields
from adryad.udf.source import Definition


class Expressions(Yields):
    @abstractmethod
    def assign(self, frame: Frame, target: ast.expr, value: Value) -> None: ...

    def read_name(self, frame: Frame, name: str) -> Value:
        if (home := frame.home_of(name)) is frame:
            return frame.variables.get(name, PLAIN) | self.heap.load((frame.scope.node, name, "nonlocal"))
        if home:
            return self.heap.load((home.scope.node, name))
        function, code = frame.function, frame.function.__code__
        found = function.__globals__.get(name, ABSENT)
        if name in code.co_freevars and function.__closure__:
            found = ABSENT
            with suppress(ValueError):  # Not assigned yet.
                found = function.__closure__[code.co_freevars.index(name)].cell_contents
        elif found is ABSENT and hasattr(builtins, name):
            return self.known(getattr(builtins, name), State(None, name))
        return self.load(variable(function, name), found)

    def imported(self, name: str) -> Value:
        module: ModuleType | None = sys.modules.get(name)
        return self.known(module, State(None, name)) if module else FOREIGN

    def define(self, frame: Frame, node: Definition) -> Value:
        declared = node.args
        positional = [*declared.posonlyargs, *declared.args][::-1]
        for parameter, default in (
            *zip(positional, declared.defaults[::-1], strict=False),
            *zip(declared.kwonlyargs, declared.kw_defaults, strict=True),
        ):
            self.heap.store(("default", node, parameter.arg), self.evaluate(frame, default))
        return one(Closure(node, frame))

    def varies(self, frame: Frame, name: str) -> bool:
        """Whether a variable may depend on the argument."""
        if not (home := frame.home_of(name)):
            return False
        is_settled = home.scope.bindings[name] == 1
        return not is_settled or Derived(None) in self.derived(self.read_name(frame, name), inspects=False)

    def truth(self, frame: Frame, test: ast.expr) -> Value:
        return self.compute(self.evaluate(frame, test), test)

    def evaluate(self, frame: Frame, node: ast.AST | None) -> Value:
        self.spend(1)

        def of(*parts: ast.AST | None) -> Value:
            return union([self.evaluate(frame, each) for each in parts])

        match node:
            case None | ast.Constant():
                return PLAIN
            case ast.Name(name):
                return self.read_name(frame, name)
            case ast.Attribute(holder, name):
                return self.attribute(of(holder), frame.mangled(name), node)
            case ast.Subscript(holder, ast.Slice() as cut):
                whole = of(holder)  # A list's slice is a copy, and an array's is not.
                views = frozenset(
                    each for each in whole if not isinstance(getattr(each, "obj", None), list | tuple)
                )
                return views | self.make(node, self.iterate(whole, node)) | self.derived(of(cut))
            case ast.Subscript(holder, key):
                return self.look_up(of(holder), of(key), node)
            case ast.Call():
                return self._call_at(frame, node)
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return self.make(node, of(*parts))
            case ast.Dict(keys, values):
                spread = [
                    self.iterate(of(each), node) for key, each in zip(keys, values, strict=True) if not key
                ]
                named = [each for pair in zip(keys, values, strict=True) if pair[0] for each in pair]
                return self.make(node, of(*named) | union(spread))
            case ast.Starred(inner):
                return self.iterate(of(inner), node)
            case ast.ListComp(made, loops) | ast.SetComp(made, loops) | ast.GeneratorExp(made, loops):
                return self._comprehension(frame, node, loops, made)
            case ast.DictComp(key, made, loops):
                return self._comprehension(frame, node, loops, key, made)
            case ast.Lambda():
                return self.define(frame, node)
            case ast.NamedExpr(target, inner):
                before = frame.variables.get(target.id, PLAIN)  # It may lie in a part that is skipped.
                self.assign(frame, target, before | (value := of(inner)))
                return value
            case ast.IfExp(test, then, otherwise):
                self.observe(self.truth(frame, test))
                return self.truth(frame, test) | of(then, otherwise)
            case ast.BoolOp(_, parts):
                self.observe(self.compute(tested := of(*parts[:-1]), node))
                return tested | of(parts[-1])
            case ast.Compare():
                return self._comparison(frame, node)
            case ast.BinOp(left, operator, right):
                both = of(left, right)
                marks = self.compute(both, node)
                joins = isinstance(
                    operator, ast.Add | ast.Mult | ast.BitOr | ast.BitAnd | ast.BitXor | ast.Sub
                )
                items = self.items(both) if joins else PLAIN
                is_new = set(objects_in(items)) <= self.fresh()
                return marks | (self.fresh() if is_new else self.make(node, items))
            case ast.Await(inner):
                return of(inner) - AWAITABLE
            case ast.Yield(inner):
                frame.yielded |= (value := of(inner))
                self.note_yield(frame, value)
                return PLAIN
            case ast.YieldFrom(inner):
                frame.yielded |= (value := self.iterate(of(inner), node))
                self.note_yield(frame, value)
                return FOREIGN
            case ast.UnaryOp() | ast.JoinedStr() | ast.FormattedValue() | ast.Slice():
                parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
                return self.compute(of(*parts), node)
        parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        return self.unknown(Arguments([of(*parts)]), node)

    def _comparison(self, frame: Frame, node: ast.Compare) -> Value:
        left = self.evaluate(frame, node.left)
        marks = self.compute(left, node)
        for operator, comparator in zip(node.ops, node.comparators, strict=True):
            is_search = isinstance(operator, ast.In | ast.NotIn)
            right = self.evaluate(frame, caches.searched(comparator) if is_search else comparator)
            if is_search:
                marks |= self.derived(right | self.hooks(right, "__contains__", node, left), inspects=False)
                for each in right:
                    self.probe(each, node)
            else:
                marks |= self.compute(right, node)
        return marks

    def _comprehension(
        self, frame: Frame, node: ast.expr, loops: list[ast.comprehension], *made: ast.expr | None
    ) -> Value:
        names = {each.id for loop in loops for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
        outer = {name: frame.variables[name] for name in names & frame.variables.keys()}
        contents = PLAIN
        for loop in loops:
            items = self.iterate(source := self.evaluate(frame, loop.iter), loop)
            for each in ast.walk(loop.target):
                if isinstance(each, ast.Name):
                    frame.variables[each.id] = PLAIN
            self.assign(frame, loop.target, items)
            contents |= self.derived(source) | union([self.truth(frame, each) for each in loop.ifs])
        self.observe(contents)
        contents |= union([self.evaluate(frame, each) for each in made])
        before = frame.variables
        if isinstance(node, ast.GeneratorExp):  # For the next item, once this one has been yielded.
            frame.variables = dict(before)
            self.note_yield(frame, contents)
            for name in names:
                self.set_shadow(frame, name, PLAIN)
            self.evaluate(frame, node.elt)
        frame.variables = {name: each for name, each in before.items() if name not in names} | outer
        return self.make(node, contents)

    def _call_at(self, frame: Frame, node: ast.Call) -> Value:
        match node:
            case ast.Call(
                ast.Name("getattr" | "hasattr" as name), [holder, ast.Constant(str(field)), *default]
            ):
                found = self.attribute(self.evaluate(frame, holder), field, node)
                found |= union([self.evaluate(frame, each) for each in default])
                return found if name == "getattr" else self.derived(found, inspects=False)
            case ast.Call(ast.Name("globals"), []):
                self.found.exposed |= {variable(frame.function, name) for name in variables(frame.function)}
                return self.unknown(Arguments(), node)
            case ast.Call(ast.Name("type"), [instance]) if not frame.home_of("type"):
                return self.attribute(self.evaluate(frame, instance), "__class__", node)
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super"), []), name)) if frame.scope.parameters:
                callee = self._inherited(frame, name, node)
            case _:
                callee = self.evaluate(frame, node.func)
        arguments = Arguments()
        for each in node.args:
            value = self.evaluate(frame, each)
            if isinstance(each, ast.Starred) or arguments.unplaced:
                arguments.unplaced |= value
            else:
                arguments.positional.append(value)
        for keyword in node.keywords:
            value = self.evaluate(frame, keyword.value)
            if keyword.arg:
                arguments.named[keyword.arg] = value
            else:
                arguments.unplaced |= self.iterate(value, node)
        match node:
            case ast.Call(ast.Attribute(holder, "setdefault"), [key, fallback]) if (
                caches.depends_on_key_alone(
                    [fallback], caches.Entry(holder, key), frame.scope, lambda name: self.varies(frame, name)
                )
            ):
                self.filling.add(node)
        with self.changing(frame, node):
            return self.call(callee, arguments, node)

    def _inherited(self, frame: Frame, name: str, site: ast.AST) -> Value:
        """What `super().name` may be."""
        owners = [each.obj for each in self.read_name(frame, "__class__") if isinstance(each, Known)]
        found: Value = PLAIN
        for receiver in objects_in(self.read_name(frame, frame.scope.parameters[0])):
            for owner in owners:
                cls = type(receiver.obj) if isinstance(receiver, Known) else getattr(receiver, "cls", None)
                order = cls.__mro__ if cls and owner in cls.__mro__ else owner.__mro__
                base = next((each for each in order[order.index(owner) + 1 :] if name in vars(each)), None)
                is_built_in = base is None or base.__module__ == "builtins"
                if name == "__init__" and is_built_in:
                    found |= one(Bound(receiver, "update"))  # At most, it keeps its arguments.
                else:
                    found |= (base and self.bind(vars(base)[name], receiver, base, site)) or FOREIGN
        return found or FOREIGN
