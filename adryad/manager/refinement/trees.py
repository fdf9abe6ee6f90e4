"""Aggregation trees: partial results are merged on each daemon, and then in each rack."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from adryad.manager.model.pool import Machine, Pool
from adryad.manager.model.tasks import Bundle, Product, Tree

FULL_BYTES = 1 << 30  # A group this large is merged while the other producers still run.
WORTH_BYTES = 256 << 10
WORTH_COUNT = 32  # Or so many that fetching each would cost more than its bytes do.
LEAST_MEMBERS = 3
MOST_KEPT = 0.9  # Merging stops where it keeps more than this share of the bytes.
LEVELS = ("daemon", "rack")

Group = tuple[list[Product], int]  # With its level.


def _size(products: list[Product]) -> int:
    return sum(each.part.size for each in products if each.part)


def _home(product: Product, level: int) -> object:
    holder = product.holders[0]
    return holder.offer.rack if level else holder


def _pays(tree: Tree, level: int) -> bool:
    read, written = tree.shrinkage[level]
    return written <= MOST_KEPT * read


def _has_begun(bundle: Bundle) -> bool:
    """If its readers have, a merge would make them begin again."""
    return any(each.gang.tries or each.gang.won_on is not None for each in bundle.targets)


def groups(bundle: Bundle, written: Product, pool: Pool) -> list[Group]:
    """The merges that are due, now that this product is written."""
    tree = bundle.tree = bundle.tree or Tree()
    if len(pool.machines) < 2 or tree.levels_done == len(LEVELS):
        return []
    if written.level and written.part:
        totals = tree.shrinkage[written.level - 1]
        totals[:] = totals[0] + written.vertex.inputs[0][0].size, totals[1] + written.part.size
    if bundle.unwritten:
        return _full_group(bundle, tree, written, pool) if bundle.link.commutative else []
    tree.gathering.clear()
    begun = _has_begun(bundle)
    while (level := tree.levels_done) < len(LEVELS):
        tree.levels_done += 1
        wanted = level < _levels(pool) and _pays(tree, level) and not begun
        if wanted and (found := [(members, level) for members in _last_groups(bundle, level)]):
            return found
    return []


def _levels(pool: Pool) -> int:
    return 2 if 1 < len(pool.racks) < len(pool.machines) else 1


def _full_group(bundle: Bundle, tree: Tree, written: Product, pool: Pool) -> list[Group]:
    level = written.level
    if level >= _levels(pool) or not written.part or not _pays(tree, level):
        return []
    members, size = tree.gathering.get(home := _home(written, level), ([], 0))
    members.append(written)
    tree.gathering[home] = members, size + written.part.size
    if size + written.part.size < FULL_BYTES:
        return []
    del tree.gathering[home]
    members = [each for each in dict.fromkeys(members) if each.holders and each.bundles[0] is bundle]
    return [(members, level)] if len(members) > 1 and not _has_begun(bundle) else []


def _last_groups(bundle: Bundle, level: int) -> Iterator[list[Product]]:
    together: defaultdict[object, list[Product]] = defaultdict(list)
    # Only neighbours may be merged, unless their order does not matter.
    for run, (home, neighbours) in enumerate(groupby(bundle.products, lambda each: _home(each, level))):
        together[home if bundle.link.commutative else run] += [
            each for each in neighbours if each.level <= level or not bundle.link.commutative
        ]
    for products in together.values():
        count = -(-_size(products) // FULL_BYTES) or 1
        for piece in range(count):
            members = products[len(products) * piece // count : len(products) * (piece + 1) // count]
            if len(members) >= LEAST_MEMBERS - level and (
                _size(members) >= WORTH_BYTES or len(members) >= WORTH_COUNT
            ):
                yield members


def home_by_position(product: Product, pool: Pool) -> Machine | None:
    """Where order matters, neighbours are made on one daemon, so that they can be merged there."""
    link = product.bundles[0].link
    if link.merge and not link.commutative and (machines := pool.by_rack()):
        return machines[product.order[0] * len(machines) // len(link.sources)]
    return None
