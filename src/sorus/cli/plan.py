"""`sorus plan`: how a script's step would be split, and what that is predicted to cost."""

from __future__ import annotations

import contextlib
import dataclasses
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.errors import InputError

if TYPE_CHECKING:
    from sorus.parallel.steps import Intercepted


def plan(
    script: Annotated[
        Path, typer.Argument(metavar="SCRIPT", help="It runs until it calls a parallel.jit step.")
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="-- ARGUMENTS", help="For the script.")
    ] = None,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A cluster's description. By default it is measured."),
    ] = None,
    devices: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Plan for another number of devices.")
    ] = None,
    memory_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help='For each device, such as "16 GiB".')
    ] = None,
) -> None:
    """Show how a training step would be split over a cluster, with predicted time and memory."""
    from sorus.cli import plan_text
    from sorus.mpi import world
    from sorus.parallel import measuring
    from sorus.sharding import cluster_file
    from sorus.sharding.planner import Planner, too_little_memory
    from sorus.sharding.units import parse_bytes

    limit = None if memory_limit is None else parse_bytes(memory_limit, "--memory-limit")
    described = None if cluster is None else cluster_file.read(cluster)
    call = _first_call(script, arguments or [])
    machines = described or measuring.measure(call.step.threads)
    if devices:
        is_one_host = not described and machines.devices == machines.devices_per_host
        per_host = devices if is_one_host else min(machines.devices_per_host, devices)
        machines = dataclasses.replace(machines, devices=devices, devices_per_host=per_host)
    limit = limit or call.step.limit or machines.memory
    chosen = Planner(call.step.module, call.distributed, machines, call.step.request).plan(limit)
    if chosen.memory > limit:
        raise too_little_memory(limit, chosen.memory)
    if world.rank() == 0:
        plan_text.show(chosen, call.distributed)


def _first_call(script: Path, arguments: list[str]) -> Intercepted:
    from sorus.parallel import arrays, steps

    if not script.is_file():
        raise InputError(f"there is no script at {script}")
    before = sys.argv, sys.path
    sys.argv, sys.path = [str(script), *arguments], [str(script.resolve().parent), *sys.path]
    try:
        with (
            arrays.without_elements(),
            steps.intercepting(),
            contextlib.redirect_stdout(sys.stderr),
        ):
            runpy.run_path(str(script), run_name="__main__")
    except steps.Intercepted as call:
        return call
    finally:
        sys.argv, sys.path = before
    raise InputError(f"{script} ended without calling a function from sorus.parallel.jit")
