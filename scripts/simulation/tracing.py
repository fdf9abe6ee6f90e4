"""Messages, as short lines of a trace."""

from adryad.graph.layout import Layout
from adryad.manager.core import Event
from adryad.wire import messages as m


def shown(event: Event) -> str:
    match event:
        case m.Submit():
            links = [
                f"\n{'':16}{each.sources or each.kept} {each.kind} {each.transport} {each.targets}"
                + f" enough={each.enough}" * bool(each.enough)
                + f" buckets={each.buckets}" * bool(each.fit)
                + f" merged, commutative={each.commutative}" * bool(each.merge)
                for each in Layout.decode(event.layout).links
            ]
            return f"Submit(job={event.job}, window={event.window}, keep={event.keep}){''.join(links)}"
        case m.Start():
            read = [[part.address for part in m.parts_in(each.listing or b"\x90")] for each in event.inlets]
            return (
                f"Start(job={event.job}, vertex={event.vertex}, attempt={event.attempt}, reads={read}, "
                f"{event.share})"
            )
        case m.Finished() | m.Produced():
            head = event.attempt if isinstance(event, m.Finished) else (event.job, event.output, event.digest)
            return (
                f"{type(event).__name__}({head}, "
                f"{[(each.address, each.digest % 997) for each in event.parts]})"
                + (f" reached {event.reached}" if isinstance(event, m.Finished) and event.reached else "")
            )
        case m.Joined():
            claims = [(each.job, each.vertex, each.attempt, bool(each.finished)) for each in event.claims]
            return f"Joined(workers={event.offer.workers}, {event.jobs}, {claims}, {event.addresses})"
        case m.Ended():
            return f"Ended({event.job}, {event.failure})"
        case m.Load() | m.Prefetch():
            return f"{type(event).__name__}({event.job})"
    return repr(event)
