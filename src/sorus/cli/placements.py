"""What `sorus inspect --delegate` prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from sorus.cli import text
from sorus.cli.workload import model_progress
from sorus.delegation.planning import Placement, Plan
from sorus.delegation.settings import Delegate
from sorus.frontends.source import ModelSource

_MOST_LISTED = 4


def show_placements(model: str, delegate: Delegate) -> None:
    with model_progress(model) as stage:
        stage("reading the model")
        with ModelSource(model) as source:
            stage("cutting the model")
            plan = Plan(source, delegate)
    delegated = sum(place.is_delegated for place in plan.placements)
    text.say(
        f"{delegate.provider} gets {delegated:,} of {text.counted(len(plan.placements), 'node')}. "
        f"A call runs {text.counted(len(plan.segments), 'segment')}."
    )
    for number, segment in enumerate(plan.segments, 1):
        engine = delegate.provider if segment.is_delegated else "Sorus"
        boundary = plan.outline.boundary(segment.nodes)
        text.say()
        text.say(f"Segment {number}: {engine}, {text.counted(len(segment.nodes), 'node')}")
        for verb, names in ("takes", boundary.inputs), ("gives", boundary.outputs):
            text.say(f"  {verb} {_listed([repr(name) for name in names]) or 'nothing'}")
        _show_reasons([plan.placements[index] for index in segment.nodes])


def _show_reasons(placements: Sequence[Placement]) -> None:
    groups = defaultdict(list)
    for place in placements:
        groups[place.reason].append(place)
    for reason, places in groups.items():
        text.say(f"  {reason}:")
        if len(places) <= _MOST_LISTED:
            text.say(f"    {', '.join(place.label for place in places)}")
        else:
            counts = Counter(place.operator for place in places).most_common()
            text.say(f"    {', '.join(f'{count:,} {operator}' for operator, count in counts)}")


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)
