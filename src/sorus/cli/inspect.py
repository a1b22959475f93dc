"""`sorus inspect`."""

import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.cli import options, text
from sorus.errors import InputError

if TYPE_CHECKING:
    from sorus.executable.interface import Interface
    from sorus.ir.graph import Module, Node
    from sorus.native.target import Target

_IMPORT = "import"
_NATIVE = "native"


def inspect(
    model: options.Model,
    inputs: options.Inputs = None,
    html: Annotated[
        Path | None,
        typer.Option(
            "--html",
            metavar="FILE",
            help="Run the model, and write a page of its graphs, memory plan and profile.",
        ),
    ] = None,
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
    ] = _NATIVE,
    shapes: options.Shapes = None,
    threads: options.Threads = None,
    provider: options.Delegate = None,
    operators: options.DelegateOperators = None,
    provider_options: options.DelegateOptions = None,
) -> None:
    """Show what the compiler makes of a model."""
    delegate = options.delegate_from(provider, operators, provider_options)
    if sum(x is not None for x in (after, html, delegate)) + llvm_ir + assembly > 1:
        raise InputError("choose one of --after, --llvm, --asm, --html and --delegate")
    if not html and (inputs or shapes or threads is not None):
        raise InputError("inputs, --shape and --threads only apply with --html")
    if (html or delegate) and target_name != _NATIVE:
        raise InputError("--html and --delegate are for this CPU, so they take no --target")
    if html:
        _write_page(html, model, inputs, shapes, threads)
    elif delegate:
        from sorus.cli.placements import show_placements

        show_placements(model, delegate)
    else:
        _show_compiled(model, after, llvm_ir, assembly, target_name)


def _write_page(
    path: Path, model: str, files: list[str] | None, shapes: list[str] | None, threads: int | None
) -> None:
    from sorus.cli.progress import progress
    from sorus.cli.workload import load_workload
    from sorus.diagnostics.report.contents import contents
    from sorus.diagnostics.report.page import page
    from sorus.executable.program import Program
    from sorus.files import check_folder, replacing
    from sorus.frontends.models import import_model
    from sorus.frontends.source import ModelSource

    # This also keeps a slip, such as `--html model.onnx`, from replacing what matters.
    if path.suffix not in (".html", ".htm"):
        raise InputError(f"the page's name must end in .html, and {str(path)!r} doesn't")
    check_folder(path)
    program, inputs, *_ = load_workload(model, files, shapes, threads, "cpu")
    assert isinstance(program, Program)
    with ModelSource(model) as source, progress(animated=False) as stage:
        shown = contents(Path(model).name, import_model(source), program, inputs, stage)
    with replacing(path) as file:
        file.write(page(shown))
    if shown["profileFailure"]:
        warnings.warn(f"the page has no profile: {shown['profileFailure']}", stacklevel=1)
    text.say(f"Wrote {path}")


def _show_compiled(
    model: str, after: str | None, llvm_ir: bool, assembly: bool, target_name: str
) -> None:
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
