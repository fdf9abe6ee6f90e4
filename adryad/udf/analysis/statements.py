"""The abstract interpreter: goes both ways at a branch, and round a loop until nothing changes."""

import ast
from collections.abc import Callable
from functools import partial
from types import ModuleType

from adryad.udf.analysis import caches, classes
from adryad.udf.analysis.data import is_data
from adryad.udf.analysis.expressions import Expressions
from adryad.udf.analysis.frames import Frame, names_bound, own_nodes, variable
from adryad.udf.analysis.library import METHODS, Behaviour
from adryad.udf.analysis.objects import union
from adryad.udf.analysis.values import (
    FOREIGN,
    PLAIN,
    Arguments,
    Derived,
    Inside,
    Known,
    Value,
    marks_of,
    objects_in,
    one,
)


class Interpreter(Expressions):
    def run(self, frame: Frame) -> None:
        self.filling |= caches.fills_in_missing(frame.scope, partial(self.varies, frame))
        self._block(frame, frame.scope.body)

    # Assignment

    def _set_name(self, frame: Frame, name: str, value: Value) -> None:
        if not (home := frame.home_of(name)):
            return self.store(variable(frame.function, name), value)
        self.heap.store((home.scope.node, name), value)
        if home is frame:
            frame.variables[name] = value
            frame.assigned.append((name, value))
            self.set_shadow(frame, name, value)
        else:
            self.heap.store((home.scope.node, name, "nonlocal"), value)

    def assign(self, frame: Frame, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._set_name(frame, name, value)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self.assign(frame, part, self.iterate(value, target))
            case ast.Starred(inner):
                self.assign(frame, inner, self.make(target, value))
            case ast.Subscript(holder, key):
                whole, place = self.evaluate(frame, holder), self.evaluate(frame, key)
                self.hooks(whole, "__setitem__", target, place, value)
                spread = self.items(value) if isinstance(key, ast.Slice) else PLAIN
                with self.changing(frame, holder):
                    self.change(whole, value | place | spread, site=target)
            case ast.Attribute(holder, name):
                holders = self.evaluate(frame, holder)
                with self.changing(frame, holder):
                    self._set_attribute(holders, frame.mangled(name), value, target)

    def _set_attribute(self, holders: Value, name: str, value: Value, site: ast.AST) -> None:
        objects = objects_in(holders)
        self.hooks(holders, "__setattr__", site, PLAIN, value)
        for each in objects:
            is_sure = len(objects) == 1
            if not (isinstance(each, Known) and each.state):
                self.change(one(each), value, is_sure)
            elif isinstance(setter := classes.member(type(each.obj), name), property) and is_data(each.obj):
                self.call(
                    self.bind(setter.fset, each, type(each.obj), site) or FOREIGN, Arguments([value]), site
                )
            elif _is_users(each.obj):
                self.store(self.place_of(each, name), value, is_sure)
            elif not (isinstance(each.obj, ModuleType) or self.is_option(self.place_of(each, name), value)):
                self.store(self.place_of(each, name), value, False)

    def _augment(self, frame: Frame, node: ast.AugAssign) -> None:
        """`x += y` changes a list or an array in place, and only assigns a number or a string."""
        before, operand = self.evaluate(frame, node.target), self.evaluate(frame, node.value)
        added = self.iterate(operand, node) | self.compute(operand, node)
        self.hooks(before, "__iadd__ __isub__ __imul__ __ior__ __iand__", node, operand)
        for each in objects_in(before):
            if isinstance(each, Inside) and isinstance(node.value, ast.List | ast.ListComp):
                self.found.note_ambiguous_write(each.state)
            elif isinstance(each, Inside):
                self.found.exposed.add(each.state)
            elif not isinstance(each, Known):
                self.change(one(each), added, False)
            elif not isinstance(each.obj, tuple | frozenset) and is_data(each.obj):
                self.change(one(each), added, len(objects_in(before)) == 1)
        marks = self.derived(before, inspects=False) | marks_of(added)
        self.assign(frame, node.target, before | marks | self.make(node, self.items(before) | added))

    # Control

    def _block(self, frame: Frame, block: list[ast.stmt]) -> None:
        for place, statement in enumerate(block):
            self._note_fill(frame, block, place)
            if isinstance(statement, ast.Assign):  # A guard's lookup may come a line ahead of it.
                self._note_fill(frame, block, place + 1)
            self._statement(frame, statement)

    def _note_fill(self, frame: Frame, block: list[ast.stmt], place: int) -> None:
        if place < len(block) and isinstance(block[place], ast.Assign | ast.If | ast.Try):
            fill = caches.fill_at(block, place, frame.scope, partial(self.varies, frame))
            if fill and fill.entry.key:
                self.filling |= fill.nodes
            elif fill:
                self.lazy |= dict.fromkeys(fill.miss, (block[place], fill.entry.holder))

    def _statement(self, frame: Frame, node: ast.stmt) -> None:
        if node not in self.lazy or self.found.guard:
            return self._execute(frame, node)
        guard, subject = self.lazy[node]
        states = self.states_behind(self.evaluate(frame, subject))
        with self.found.guarded_by(guard, states):
            self._execute(frame, node)

    def _branches(self, frame: Frame, *branches: Callable[[], None]) -> None:
        before, ends = frame.variables, []
        for branch in branches:
            frame.variables = dict(before)
            branch()
            ends.append(frame.variables)
        frame.merge(*ends)

    def _if(self, frame: Frame, node: ast.If) -> None:
        test, writes, fills = self.truth(frame, node.test), len(self.found.writes), len(self.found.fills)
        self._branches(
            frame, partial(self._block, frame, node.body), partial(self._block, frame, node.orelse)
        )
        # In `if x > best: best = x`, nothing but `best` depends on `best`.
        written = {state for state, _ in self.found.writes[writes:]}.union(self.found.fills[fills:])
        is_contained = len(written) == 1 and _only_stores(frame, [*node.body, *node.orelse])
        self.found.observed |= self.states_behind(test) - (written if is_contained else set())

    def _loop(self, frame: Frame, node: ast.For | ast.AsyncFor | ast.While) -> None:
        source = PLAIN if isinstance(node, ast.While) else self.evaluate(frame, node.iter)
        jumps, before = len(frame.jumps), None
        while frame.variables != before:
            before = dict(frame.variables)
            if isinstance(node, ast.While):
                self.observe(test := self.truth(frame, node.test))
                if any(isinstance(each, ast.Await) for each in own_nodes(node.body)):
                    self.found.awaited |= self.states_behind(test)
            else:
                self.observe(source)
                frame.assigning = PLAIN
                self.assign(frame, node.target, self.iterate(source, node))
            self._block(frame, node.body)
            frame.merge(before, *frame.jumps[jumps:])
        self._branches(frame, partial(self._block, frame, node.orelse), lambda: None)

    def _try(self, frame: Frame, node: ast.Try | ast.TryStar) -> None:
        before, assigned = dict(frame.variables), len(frame.assigned)

        def handle(handler: ast.ExceptHandler) -> None:
            frame.merge(before, *({name: value} for name, value in frame.assigned[assigned:]))
            if handler.name:
                self._set_name(frame, handler.name, self.make(handler, one(Derived(None))))
            self._block(frame, handler.body)

        with self.found.catching():
            self._block(frame, node.body)
        handlers = [partial(handle, each) for each in node.handlers]
        self._branches(frame, partial(self._block, frame, node.orelse), *handlers)
        self._block(frame, node.finalbody)

    def _with(self, frame: Frame, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            manager = self.evaluate(frame, item.context_expr)
            entered = self.hooks(manager, "__enter__ __aenter__", item)
            self.hooks(manager, "__exit__ __aexit__", item)
            if item.optional_vars:
                self.assign(frame, item.optional_vars, entered | manager | self.items(manager))
        before = dict(frame.variables)
        with self.found.catching():
            self._block(frame, node.body)
        frame.merge(before)

    def _match(self, frame: Frame, node: ast.Match) -> None:
        self.observe(subject := self.evaluate(frame, node.subject))

        def case(each: ast.match_case) -> None:
            for name in names_bound([each.pattern]):
                parts = self.all_within(subject)
                self._set_name(frame, name, subject | parts | self.make(each, parts))
            for part in ast.walk(each.pattern):
                self.observe(self.evaluate(frame, part.value) if isinstance(part, ast.MatchValue) else PLAIN)
            self.observe(self.truth(frame, each.guard) if each.guard else PLAIN)
            self._block(frame, each.body)

        self._branches(frame, *(partial(case, each) for each in node.cases), lambda: None)

    def _import(self, frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            if isinstance(node, ast.Import):
                value = self.imported(alias.name if alias.asname else top)
            else:
                module = FOREIGN if node.level else self.imported(node.module or "")
                value = FOREIGN if module == FOREIGN else self.attribute(module, alias.name, node)
            self._set_name(frame, alias.asname or top, value)

    def _execute(self, frame: Frame, node: ast.stmt) -> None:
        evaluate = partial(self.evaluate, frame)
        source = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
        frame.assigning = self.shadow_of(frame, source) if source else PLAIN
        match node:
            case ast.Expr(ast.Call(ast.Attribute(holder, name)) as call) if (
                METHODS.get(name) is Behaviour.COMPUTES
            ):
                # Nobody drops a reading method's result, so this is another, such as an array's `partition`.
                self.unknown(Arguments([evaluate(holder), evaluate(call)]), node)
            case ast.Expr(value):
                evaluate(value)
            case ast.Return(value):
                frame.returned |= evaluate(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(parts)) if len(targets) == len(parts) and not any(
                isinstance(each, ast.Starred) for each in (*targets, *parts)
            ):
                for target, result in zip(targets, list(map(evaluate, parts)), strict=True):
                    self.assign(frame, target, result)
            case ast.Assign(targets, value):
                result = evaluate(value)
                for target in targets:
                    self.assign(frame, target, result)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(frame, target, evaluate(value))
            case ast.AugAssign(target):
                with self.changing(frame, target):
                    self._augment(frame, node)
            case ast.Delete(targets):
                for target in targets:
                    if self.found.is_catching:  # It fails if the item is not there.
                        self.observe(evaluate(target))
                    self.assign(frame, target, PLAIN)
            case ast.If():
                self._if(frame, node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(frame, node)
            case ast.Break() | ast.Continue():
                frame.jumps.append(dict(frame.variables))
            case ast.Try() | ast.TryStar():
                self._try(frame, node)
            case ast.With() | ast.AsyncWith():
                self._with(frame, node)
            case ast.Match():
                self._match(frame, node)
            case ast.Raise(error, cause) | ast.Assert(error, cause):
                self.observe(evaluate(error) | evaluate(cause))
            case ast.Import() | ast.ImportFrom():
                self._import(frame, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                defined = self.define(frame, node)
                for decorator in reversed(node.decorator_list):
                    defined = self.call(evaluate(decorator), Arguments([defined]), decorator)
                self._set_name(frame, node.name, defined)
            case ast.ClassDef():
                names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
                used = union([self.read_name(frame, name) for name in names])
                self._set_name(frame, node.name, self.unknown(Arguments([used]), node))


def _is_users(obj: object) -> bool:
    if isinstance(obj, ModuleType):
        return classes.is_own_module(obj.__name__)
    return classes.is_own(obj) if isinstance(obj, type) else classes.is_followed(obj) or is_data(obj)


def _only_stores(frame: Frame, block: list[ast.stmt]) -> bool:
    """Whether the statements do nothing but assign items, attributes or captured variables, or add items."""

    def stores(node: ast.stmt) -> bool:
        match node:
            case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                return not frame.home_of(name)
            case ast.Assign([ast.Subscript(holder)]) | ast.AugAssign(ast.Subscript(holder)):
                return isinstance(holder, ast.Name) and not frame.home_of(holder.id)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))):
                return METHODS.get(method) is Behaviour.CHANGES and not frame.home_of(name)
        return False

    return all(map(stores, block))
