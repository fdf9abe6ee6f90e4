"""Cache detection: recognizes a branch that only fills a cache or a lazy variable.

Such a branch leaves what any other call would have left, so each worker may have its own cache. That holds
if the value depends on the key alone, and if the function goes on alike after a hit and after a miss.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from adryad.udf.analysis.frames import Scope, names_bound, own_nodes

_MISSING = {"KeyError", "LookupError", "AttributeError", "NameError"}
_REPORTS = {"print", "debug", "info", "warning", "sleep"}


class Entry(NamedTuple):
    """Where the cached value lies: `holder[key]`, or with no key `holder` itself."""

    holder: ast.expr
    key: ast.expr | None = None

    @property
    def text(self) -> str:
        return _text(self.holder) + (f"[{_text(self.key)}]" if self.key else "")


class Fill(NamedTuple):
    entry: Entry
    miss: list[ast.stmt]
    nodes: set[ast.AST]  # The lookups and stores that belong to it.


def _text(node: ast.AST) -> str:
    return ast.unparse(node)


def _entry(node: ast.expr | None) -> Entry | None:
    """What the expression looks up or assigns."""
    match node:
        case ast.Subscript(holder, key) | ast.Call(ast.Attribute(holder, "get"), [key, *_]):
            return Entry(holder, key)
        case ast.Call(ast.Name("getattr" | "hasattr"), [holder, ast.Constant(str(name)), *_]):
            return Entry(ast.Attribute(holder, name))
        case ast.Call(ast.Name("len"), [inner]) | ast.NamedExpr(value=inner):
            return _entry(inner)
        case ast.Name() | ast.Attribute():
            return Entry(node)
    return None


def searched(node: ast.expr) -> ast.expr:
    """What `in` looks in. A mapping's keys stand for the mapping."""
    match node:
        case ast.Call(ast.Attribute(mapping, "keys"), []):
            return mapping
    return node


def _is_test_for_none(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name() | ast.Attribute(), [ast.Is()], [ast.Constant(None)]):
            return True
    return False


def _probe(test: ast.expr) -> tuple[ast.expr, bool]:
    """What a test looks up, and whether it is true on a hit."""
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            looked_up, on_hit = _probe(inner)
            return looked_up, not on_hit
        case ast.Compare(key, [ast.In() | ast.NotIn() as operator], [holder]):
            return ast.Subscript(searched(holder), key), isinstance(operator, ast.In)
        case ast.BoolOp(ast.Or(), parts) if all(map(_is_test_for_none, parts)):
            return _probe(parts[0])
        case ast.Compare(inner, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None) | ast.Name()]):
            return inner, isinstance(operator, ast.IsNot)
        case ast.Compare(inner, [ast.Eq()], [ast.Constant(None | 0)]):
            return inner, False
    return test, True


def _following(block: list[ast.stmt], place: int, scope: Scope) -> list[ast.stmt]:
    """The statements after this one. They go on past the end of a `with`, which may only hold a lock."""
    rest = block[place + 1 :]
    for at, each in enumerate(scope.body):
        if isinstance(each, ast.With | ast.AsyncWith) and each.body is block:
            rest += scope.body[at + 1 :]
    return rest


def fill_at(block: list[ast.stmt], place: int, scope: Scope, varies: Callable[[str], bool]) -> Fill | None:
    """The fill that this statement guards, if any. `varies` says which variables depend on the call."""
    guard, rest = block[place], _following(block, place, scope)
    probes: list[ast.AST] = []
    holding: set[str] = set()  # Variables that hold the cached value after a hit.
    also_tested: list[ast.expr] = []
    hit: list[ast.stmt]
    miss: list[ast.stmt]
    match guard:
        case ast.If():
            looked_up, on_hit = _probe(guard.test)
            hit, miss = (guard.body, guard.orelse) if on_hit else (guard.orelse, guard.body)
            probes.append(guard.test)
            also_tested = guard.test.values if isinstance(guard.test, ast.BoolOp) else []
            match looked_up, block[place - 1] if place else None:
                case ast.NamedExpr(ast.Name(name)), _:
                    holding.add(name)
                case ast.Name(name), ast.Assign([ast.Name(same)], value) if (
                    name == same and name in scope.locals
                ):
                    holding.add(name)
                    probes.append(looked_up := value)
        case ast.Try(
            [ast.Return(ast.expr() as looked_up) | ast.Assign(value=looked_up) | ast.Expr(looked_up)],
            [ast.ExceptHandler(ast.Name(error)) as handler],
            [],
        ) if error in _MISSING:
            hit = guard.body
            miss = handler.body
            probes.append(looked_up)
        case ast.Assign([target], ast.BoolOp(ast.Or(), [looked_up, _])) if (
            (assigned_to := _entry(target))
            and _is(looked_up, assigned_to, ())
            and _text(target) not in scope.locals
        ):
            hit, miss = [], [guard]
            probes.append(looked_up)
        case _:
            return None
    if not (entry := _entry(looked_up)):
        return None
    hit, miss = (hit, miss + rest) if _returns(hit) and not _returns(miss) else (hit, miss)
    hit = hit + rest if _returns(miss) and not _returns(hit) else hit
    stores = [
        (target, node)
        for node in own_nodes(miss)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if _is(target, entry, ())
    ]
    filled = {
        each.id for _, node in stores for each in (*node.targets, node.value) if isinstance(each, ast.Name)
    }
    match hit:
        case [] | [ast.Pass()]:
            pass
        case [ast.Return(result) | ast.Expr(result)] if _is(result, entry, holding):
            pass
        case [ast.Assign([ast.Name(name)], value)] if _is(value, entry, holding):
            holding.add(name)
        case _:
            return None
    inside = set(own_nodes([*miss, *hit]))
    used_elsewhere = {
        each.id for each in ast.walk(scope.node) if isinstance(each, ast.Name) and each not in inside
    }
    assigned = names_bound(miss).keys() & scope.locals
    temporary = assigned - used_elsewhere - set(scope.parameters)
    if (
        (not stores if entry.key else _is_read_unguarded(guard, entry, scope, probes))
        or assigned - temporary - (holding & filled)
        or not _does_nothing_else(miss, entry, filled, assigned)
        or not depends_on_key_alone(
            [*_inputs(miss), *also_tested],
            entry,
            scope,
            lambda name: name not in assigned and varies(name),
        )
    ):
        return None
    later = [each for each in own_nodes(rest) if isinstance(each, ast.Call) and _is(each, entry, ())]
    later_on = [each for each in own_nodes(scope.body) if getattr(each, "lineno", 0) >= guard.lineno]
    hits = [
        each
        for each in later_on
        if isinstance(getattr(each, "ctx", None), ast.Load) and _is_item(each, entry)
    ]
    return Fill(entry, miss, {*own_nodes(probes), *later, *hits, *(target for target, _ in stores)})


def fills_in_missing(scope: Scope, varies: Callable[[str], bool]) -> set[ast.AST]:
    """The stores of a mapping's `__missing__`, whose whole body is the branch for a miss."""
    if getattr(scope.node, "name", None) != "__missing__" or len(scope.parameters) != 2:
        return set()
    entry, own = Entry(*map(ast.Name, scope.parameters)), scope.locals - set(scope.parameters)
    if not depends_on_key_alone(
        _inputs(scope.body), entry, scope, lambda name: name not in own and varies(name)
    ):
        return set()
    return {each for each in own_nodes(scope.body) if _is_item(each, entry)}


def _is_read_unguarded(guard: ast.stmt, entry: Entry, scope: Scope, probes: list[ast.AST]) -> bool:
    """Then the function can tell whether it has run before. An outer guard, as around a lock, is no read."""
    around = [each for each in own_nodes(scope.body) if isinstance(each, ast.If) and guard in ast.walk(each)]
    allowed = set(own_nodes([*probes, *(each.test for each in around)]))
    # A call that takes the other way at one of these passes the guard by.
    ends = [
        (each.body if guard in own_nodes(each.body) else each.orelse)[-1].end_lineno or 0
        for each in around
        if each is not guard and not _is(_probe(each.test)[0], entry, ())
    ]
    return any(
        isinstance(each, ast.Name | ast.Attribute)
        and (each.lineno < guard.lineno or any(each.lineno > end for end in ends))
        and each not in allowed
        and _text(each) == entry.text
        for each in own_nodes(scope.body)
    )


def _returns(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return)


def _is(node: ast.expr | None, entry: Entry, names: Iterable[str]) -> bool:
    """Whether the expression is the cached value. Of a function that only sets a variable, `None` will do."""
    if node is None:
        return not entry.key
    found = _entry(node)
    return (isinstance(node, ast.Name) and node.id in names) or (
        found is not None and found.text == entry.text
    )


def _is_item(node: ast.AST, entry: Entry) -> bool:
    return isinstance(node, ast.Subscript) and _is(node, entry, ())


def _is_report(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _REPORTS
    return False


def _does_nothing_else(miss: list[ast.stmt], entry: Entry, filled: set[str], own: set[str]) -> bool:
    loops = [each for each in own_nodes(miss) if isinstance(each, ast.For | ast.AsyncFor | ast.While)]
    for node in own_nodes(miss):
        match node:
            case ast.Yield() | ast.YieldFrom():
                return False
            case ast.Break() | ast.Continue() if node not in set(own_nodes(loops)):
                return False
            case ast.Return(value) if not (node is miss[-1] and _is(value, entry, filled)):
                return False
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(receiver)))) if receiver in own:
                pass
            case ast.Expr(ast.Call() | ast.Await()) if entry.key and not _is_report(node):
                return False
    return True


def _inputs(block: list[ast.stmt]) -> Iterator[ast.AST]:
    return (each for each in block if not _is_report(each))


def _fields_of(key: ast.JoinedStr) -> list[ast.expr]:
    """Those that an f-string holds in full, and apart from each other."""
    if any(type(first) is type(second) for first, second in pairwise(key.values)):
        return []
    return [
        each.value for each in key.values if isinstance(each, ast.FormattedValue) and not each.format_spec
    ]


def depends_on_key_alone(
    nodes: Iterable[ast.AST], entry: Entry, scope: Scope, varies: Callable[[str], bool]
) -> bool:
    given = [entry.key] if entry.key else []
    for part in given:
        if isinstance(part, ast.Tuple):
            given += part.elts
        elif isinstance(part, ast.JoinedStr):
            given += _fields_of(part)
        elif isinstance(part, ast.Name) and scope.definitions.get(part.id, part) not in given:
            given.append(scope.definitions[part.id])
    covered, followed = {_text(each) for each in (*given, entry.holder)}, set()

    def is_covered(node: ast.AST) -> bool:
        if isinstance(node, ast.expr) and _text(node) in covered:
            return True
        if isinstance(node, ast.Call) and _text(node) == f"len({_text(entry.holder)})" and entry.key:
            return False
        if not isinstance(node, ast.Name):
            return all(map(is_covered, ast.iter_child_nodes(node)))
        if not varies(node.id) or node.id in followed:
            return True
        followed.add(node.id)
        return node.id in scope.definitions and is_covered(scope.definitions[node.id])

    return all(map(is_covered, nodes))
