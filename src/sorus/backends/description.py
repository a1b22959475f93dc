"""What a host is told about a program."""

from collections.abc import Sequence

from sorus.executable.interface import HostCall, Interface, LaunchInfo, TensorInfo
from sorus.ir import dims
from sorus.ir.graph import Module
from sorus.schedule.buffers import Home
from sorus.schedule.steps import Host, Launch, Schedule
from sorus.schedule.views import View


def described(
    module: Module,
    schedule: Schedule,
    launches: Sequence[Launch],
    host_calls: Sequence[Host],
    weight_bytes: int,
    errors: Sequence[Sequence[str | int]] = (),
) -> Interface:
    returned = [name for i, name in enumerate(module.output_names) if i not in module.overwrites]
    return Interface(
        inputs=list(map(_tensor_info, module.input_names, schedule.main.inputs)),
        outputs=list(map(_tensor_info, returned, schedule.main.outputs)),
        symbols=schedule.input_symbols,
        errors=[list(template) for template in errors],
        launches=[LaunchInfo(s.name, list(s.origin), str(s.flops)) for s in launches],
        weight_bytes=weight_bytes,
        overwritten=list(module.overwrites.values()),
        host_calls=[
            HostCall(step.number, [_tensor_info("", view) for view in step.reads])
            for step in host_calls
        ],
        has_calls=bool(schedule.callees),
    )


def _tensor_info(name: str, view: View) -> TensorInfo:
    return TensorInfo(name, view.dtype.name, shown(view.shape), view.buffer.home is Home.ARENA)


def shown(shape: Sequence[dims.Dim]) -> list[int | str]:
    return [d if isinstance(d, int) else dims.symbol_name(d) or str(d) for d in shape]
