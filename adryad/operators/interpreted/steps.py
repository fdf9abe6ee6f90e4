"""The operator for a chain of `map`, `filter` and `flat_map`, which it compiles to one loop."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from operator import length_hint
from typing import Any

from adryad.expressions.terms import Compiler, Term
from adryad.introspection import nested_code
from adryad.operators.calls.tracking import CallTracking
from adryad.records.batches import Pacer
from adryad.runtime import provenance
from adryad.runtime.attempt import local
from adryad.runtime.diagnostics.culprits import RECORD_NAMES, Clues
from adryad.runtime.diagnostics.failure import STEP_NAMES
from adryad.runtime.inputs import Inputs

MOST_STEPS = 16  # Python nests no more than 20 loops.

# Steps are called from Python code: inside map(), a StopIteration would end the batch quietly.
_STATEMENTS = {
    "map": "{record} = {call}",
    "filter": "if not {call}: continue",
    "flat_map": "for {record}_part in {call}:",  # A failure can still show the record itself.
    "flat_map_pairs": "for {record}_part in {call}:",  # The record is the arguments.
    "map_values": "key, value = {record}; {record} = key, {call}",
    # These leave True for each record that settles the matter.
    "any": "if not ({record} := bool({call})): continue",
    "all": "if not ({record} := not {call}): continue",
    # A last flat_map yields each iterator whole, for C code to flatten.
    "last flat_map": "{record} = iter({call})",
}


@lru_cache(maxsize=256)
def _compile(
    kinds: tuple[str, ...], names: tuple[str, ...], terms: tuple[Term | None, ...]
) -> Callable[..., Iterator[Any]]:
    compiler = Compiler()
    functions = ", ".join(f"f{number}" for number in range(len(kinds)))
    lines = [f"def loop(records, {functions}):", " for record in records:"]
    step_of_line, record_of_line = {}, {}
    indent, record = "  ", "record"
    for number, kind in enumerate(kinds):
        given = {"map_values": "value", "flat_map_pairs": f"*{record}"}.get(kind, record)
        call = f"f{number}({given})" if (term := terms[number]) is None else compiler.code(term, given)
        if term is not None and kind.endswith("flat_map"):
            call = f"(() if (items := {call}) is None else items)"
        lines.append(indent + _STATEMENTS[kind].format(call=call, record=record))
        step_of_line[len(lines)], record_of_line[len(lines)] = names[number], record
        if kind.startswith("flat_map"):
            indent, record = f"{indent} ", f"{record}_part"
    scope: dict[str, Any] = compiler.scope | {STEP_NAMES: step_of_line, RECORD_NAMES: record_of_line}
    exec(compile("\n".join([*lines, f"{indent}yield {record}"]), "<adryad steps>", "exec"), scope)
    loop: Callable[..., Iterator[Any]] = scope["loop"]
    return loop


async def run_steps(
    inputs: Inputs,
    *,
    kinds: tuple[str, ...],
    titles: tuple[str, ...],
    functions: tuple[Callable[[Any], Any], ...],
    limit: int | None,
    provenance_depth: int | None = None,
) -> AsyncIterator[Iterable[Any]]:
    """Run the steps. With a `limit`, no function is called again once that many records have come out."""
    # C code flattens faster, but leaves no frame that holds the record.
    flatten = kinds[-1:] == ("flat_map",) and not local(Clues).are_wanted
    terms = tuple(each if isinstance(each, Term) else None for each in functions)
    loop = _compile((*kinds[:-1], "last flat_map") if flatten else kinds, titles, terms)
    if flatten and (code := getattr(functions[-1], "__code__", None)):
        local(Clues).flattened |= dict.fromkeys(nested_code(code), titles[-1])
    watching = None
    if local(CallTracking).is_on:
        from adryad.operators.calls.watching import Watching

        watching = Watching(kinds, titles, functions)
    pacer = Pacer(limit)
    if limit == 0:
        return
    async for records in inputs.streams() if provenance_depth is None else inputs.batches():
        unread = iter(records)
        made = watching.through(loop, unread) if watching else loop(unread, *functions)
        made = chain.from_iterable(made) if flatten else made
        if provenance_depth and (origins := provenance.take(provenance_depth, length_hint(unread))):
            made = provenance.following(made, unread, origins, provenance_depth)
        for batch in (made,) if limit is None else pacer.batches(made):
            yield batch
        if pacer.left == 0:
            return
