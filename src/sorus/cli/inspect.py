"""`sorus inspect`."""

from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.cli import options, text
from sorus.errors import InputError

if TYPE_CHECKING:
    from sorus.executable.interface import Interface
    from sorus.ir.graph import Module, Node
    from sorus.native.target import Target

_IMPORT = "import"


def inspect(
    model: options.Model,
    after: Annotated[
        str | None,
        typer.Option(
            "--after",
            metavar="PASS",
            help="Print the IR after import, or after a pass such as simplify or fuse.",
        ),
    ] = None,
    llvm_ir: Annotated[bool, typer.Option("--llvm", help="Print the LLVM IR.")] = False,
    assembly: Annotated[bool, typer.Option("--asm", help="Print the assembly.")] = False,
    target_name: Annotated[
        str,
        typer.Option(
            "--target", metavar="CPU", help="The CPU to compile for, such as avx512 or neon."
        ),
    ] = "native",
) -> None:
    """Show what the compiler makes of a model."""
    from sorus import compiler
    from sorus.backends.cpu import codegen
    from sorus.cli.workload import model_progress
    from sorus.frontends.models import import_model
    from sorus.frontends.source import ModelSource
    from sorus.ir.printer import to_text
    from sorus.native import llvm
    from sorus.native.target import target_for

    target = target_for(cpu=target_name)
    if after is not None:
        _check_choice("--after", after, [_IMPORT, *compiler.PASSES])
    if (after is not None) + llvm_ir + assembly > 1:
        raise InputError("choose one of --after, --llvm and --asm")

    with model_progress(model) as stage:
        stage("reading the model")
        with ModelSource(model) as source:
            module = import_model(source)
            imported_nodes = _count_nodes(module)
            if after != _IMPORT:
                stage("optimizing the graph")
                compiler.optimize(module, after)
            if after:
                code = to_text(module)
            else:
                stage("generating code")
                generated = codegen.generate(module, target)
                code = llvm.assembly(generated.llvm_ir, target) if assembly else generated.llvm_ir
    if after or llvm_ir or assembly:
        text.listing(code)
    else:
        _show_summary(generated.interface, target, imported_nodes, _count_nodes(module))


def _check_choice(option: str, chosen: str, choices: Collection[str]) -> None:
    if chosen not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {chosen!r}")


def _count_nodes(module: "Module") -> int:
    """A fused node counts once, and a constant not at all."""
    from sorus import primitives as P

    def is_fused(node: "Node") -> bool:
        owner = node.graph.owner if node.graph else None
        return owner is not None and owner.op is P.fused

    return sum(node.op is not P.constant and not is_fused(node) for node in module.walk())


def _show_summary(interface: "Interface", target: "Target", before: int, after: int) -> None:
    kernels = Counter(launch.name for launch in interface.launches)
    for title, infos in ("Inputs", interface.inputs), ("Outputs", interface.outputs):
        text.say(f"{title}:")
        text.table([["", info.name, str(info)] for info in infos])
    text.say(f"Nodes: {before:,} imported, {after:,} once optimized")
    text.say(f"Weights: {text.size(interface.weight_bytes)}")
    text.say(f"Target: {target.cpu}, with {8 * target.vector_bytes}-bit vectors")
    text.say(f"Kernel launches: {len(interface.launches):,}")
    text.table([["", str(count), name] for name, count in kernels.most_common()], right={1})
