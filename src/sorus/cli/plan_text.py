"""A plan as tables, and its schedule as a drawing."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection

from sorus.cli.text import counted, duration, say, size, table
from sorus.ir import dims
from sorus.sharding.placements import Placement, Split
from sorus.sharding.plan import Forecast, Plan

_COLUMNS = 84
_SHARES = {"data": "by data", "weights": "by weights", "nothing": "not at all"}


def show(plan: Plan, distributed: Collection[int]) -> None:
    stages, per_stage = len(plan.forecasts), math.prod(plan.mesh)
    mesh = f"a mesh of {' x '.join(map(str, plan.mesh))}"
    say(
        f"{counted(stages * per_stage, 'device')}: "
        + (f"{stages} stages, each {mesh}" if stages > 1 else mesh)
        + (f", in {plan.micro_batches} micro-batches" if plan.micro_batches > 1 else "")
    )
    say(f"Predicted: {duration(plan.seconds)} a step, and at most {size(plan.memory)} a device")
    for along, devices in enumerate(plan.mesh):
        if devices > 1 and (shares := plan.weight_products(along)):
            parts = (
                f"{x / shares.total():.0%} {_SHARES[name]}" for name, x in shares.most_common()
            )
            say(f"Mesh axis {along} splits the products with weights: {', '.join(parts)}")
    for rows, right in (_arrays(plan, distributed), {1}), (_devices(plan), range(1, 5)):
        say()
        table(rows, right=right)
    if len(rows := _messages(plan)) > 1:
        say()
        table(rows, right={2, 3})
    if stages > 1:
        say()
        _draw(plan)


def _ranks(plan: Plan, stage: int) -> str:
    count = math.prod(plan.mesh)
    return f"{stage * count}-{(stage + 1) * count - 1}" if count > 1 else str(stage)


def _arrays(plan: Plan, distributed: Collection[int]) -> list[list[str]]:
    """Arrays that differ only in a layer's number share a row."""
    module = plan.ledger.outline.module
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for position, (name, value) in enumerate(
        zip(module.input_names, module.main.params, strict=True)
    ):
        homes, spread = plan.place_of(position)
        if value.rank:
            stage = str(homes[0]) if len(homes) < len(plan.forecasts) else "all"
            split = ", ".join(map(_placement, spread)) if position in distributed else "plain array"
            groups[re.sub(r"\b\d+\b", "*", name), str(value.type), stage, split].append(name)
    rows = [
        [names[0] if len(names) == 1 else pattern, str(len(names)), *rest]
        for (pattern, *rest), names in groups.items()
    ]
    return [["array", "count", "type", "stage", "stored"], *rows]


def _placement(placement: Placement) -> str:
    if not isinstance(placement, Split):
        return "whole"
    return f"axis {placement.axis}" + (f" in {placement.outer} runs" if placement.outer > 1 else "")


def _devices(plan: Plan) -> list[list[str]]:
    rows = [["devices", "computing", "communicating", "idle", "memory"]]
    for stage, (computing, communicating, memory, *_) in enumerate(plan.forecasts):
        times = computing, communicating, max(plan.seconds - computing - communicating, 0)
        rows.append([_ranks(plan, stage), *map(duration, times), size(memory)])
    return rows


def _messages(plan: Plan) -> list[list[str]]:
    rows = [["devices", "collective", "in the program", "operands"]]
    for stage in range(len(plan.forecasts)):
        counts, nbytes = Counter[str](), Counter[str]()
        for node in plan.module_for(stage * math.prod(plan.mesh)).walk():
            if "group" in node.attrs or "peer" in node.attrs:
                x = (*node.inputs, *node.outputs)[0]
                counts[node.op.name] += 1
                nbytes[node.op.name] += dims.typical(x.type.size) * x.dtype.itemsize
        rows += [[_ranks(plan, stage), x, str(counts[x]), size(nbytes[x])] for x in sorted(counts)]
    return rows


def _draw(plan: Plan) -> None:
    column = plan.seconds / _COLUMNS
    table(
        [
            [f"stage {stage}", _bar(forecast, column)]
            for stage, forecast in enumerate(plan.forecasts)
        ]
    )
    say(f"A column is {duration(column)}. 0>> is micro-batch 0 forward, 0<< backward, = the update")


def _bar(forecast: Forecast, column: float) -> str:
    bar = ""
    for (is_backward, batch), start, end in forecast.spans:
        bar = bar.ljust(round(start / column), ".")
        width = round(end / column) - len(bar)
        label = str(batch) if len(str(batch)) < width else ""
        bar += label.ljust(width, "<" if is_backward else ">")
    return bar.ljust(round(forecast.end / column), "=").ljust(_COLUMNS, ".")
