"""The `sorus` command. Each command imports what is heavy only when it runs."""

from typing import Annotated

import typer

import sorus
from sorus.cli import bench, cache, check, export, inspect, plan, quantize, run
from sorus.cli.failures import reporting

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(reporting(run.run))
app.command()(reporting(bench.bench))
app.command()(reporting(check.check))
app.command()(reporting(inspect.inspect))
app.command()(reporting(export.export))
app.command()(reporting(quantize.quantize))
app.command()(reporting(plan.plan))

_cache_app = typer.Typer(invoke_without_command=True)
_cache_app.callback()(reporting(cache.cache))
_cache_app.command()(reporting(cache.clear))
app.add_typer(_cache_app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sorus {sorus.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Compile ONNX and PyTorch models to native code, and run, time, check and inspect them."""


def main() -> None:
    app(prog_name="sorus")
