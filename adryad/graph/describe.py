"""Rendering a job's layout as text, and as a drawing."""

from collections import Counter

from adryad.graph.gangs import arrange
from adryad.graph.layout import Layout

_PATTERNS = {"direct": "pointwise", "shuffle": "all-to-all", "broadcast": "broadcast"}


def _connections(layout: Layout) -> dict[tuple[int, int], list[str]]:
    """A label for each kind of channel between each two stages."""
    channels: Counter[tuple[int, int, str, str | None]] = Counter()
    for link in layout.links:
        sources, targets = (
            Counter(layout.tasks[t].stage for t in end) for end in (link.sources, link.targets)
        )
        pattern = "gather" if link.kind == "direct" and len(link.sources) > 1 else _PATTERNS[link.kind]
        for source, writers in sources.items():
            for target, readers in targets.items():
                channels[source, target, pattern, link.transport] += writers * readers
    labels: dict[tuple[int, int], list[str]] = {}
    for (source, target, pattern, transport), count in channels.items():
        labels.setdefault((source, target), []).append(f"{pattern}, {count} x {transport}")
    return labels


def as_text(layout: Layout, workers: int) -> str:
    notices = arrange(layout, workers).notices
    sizes = Counter(task.stage for task in layout.tasks)
    counts = [f"x{sizes[stage]}" if sizes[stage] else "as needed" for stage in range(len(layout.stages))]
    lines = [[f"stage {stage} {counts[stage]}: {_title(name)}"] for stage, name in enumerate(layout.stages)]
    for (source, target), labels in _connections(layout).items():
        lines[target] += [f"  <- stage {source}: {label}" for label in labels]
    for stage, text in _refinements(layout):
        lines[stage].append(f"  at run time: {text}")
    return "\n".join([line for stage in lines for line in stage] + [f"note: {text}" for text in notices])


def _refinements(layout: Layout) -> dict[tuple[int, str], None]:
    found: dict[tuple[int, str], None] = {}
    buckets = {target: link.buckets for link in layout.links if link.fit for target in link.targets}
    for number, task in enumerate(layout.tasks):
        if division := task.division:
            if division.by_item:
                found[task.stage, "a split is divided if its records prove costly"] = None
            if division.by_key and buckets[number] > 1:
                text = f"each vertex becomes up to {buckets[number]}, by the size of its input"
                found[task.stage, text] = None
            if division.sides:
                found[task.stage, "a hot key is spread over several vertices"] = None
    for link in layout.links:
        if link.merge:
            order = "in any order" if link.commutative else "neighbours only"
            writer = layout.tasks[link.sources[0]].stage
            text = f"on a cluster, merges what stage {writer} writes, by daemon and by rack, {order}"
            found[link.merge.stage, text] = None
    return found


def _title(name: str) -> str:
    return f"fused: {name}" if " | " in name else name


def as_dot(layout: Layout, workers: int) -> str:
    arrange(layout, workers)
    sizes = Counter(task.stage for task in layout.tasks)
    lines = ["digraph adryad {", "  node [shape=box];"]
    for stage, name in enumerate(layout.stages):
        if sizes[stage]:
            lines.append(f"  s{stage} [label={_label([*name.split(' | '), f'x{sizes[stage]}'])}];")
    for (source, target), labels in _connections(layout).items():
        lines.append(f"  s{source} -> s{target} [label={_label(labels)}];")
    return "\n".join([*lines, "}"]) + "\n"


def _label(lines: list[str]) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
