"""`sorus.export`."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from sorus.errors import InputError, ModelError
from sorus.exporting import compiling, folder, sources, weights_file
from sorus.exporting.plan import EntryPoint, Plan
from sorus.frontends.models import import_model
from sorus.frontends.source import Exported, ModelSource
from sorus.loading import Progress
from sorus.native import llvm
from sorus.native.target import Target, target_for

#: With one of these, NAME_create or NAME_destroy would take the place of a function of C's library.
_RESERVED = r"(sorus|pthread|posix)(_.*)?|timer|epoll|memfd|sem|thrd|tss|mtx|cnd"
_LONGEST_NAME = 64


def export(
    fn: Any,
    example_args: Any,
    directory: str | os.PathLike[str],
    *,
    name: str = "model",
    target: str | None = None,
    cpu: str | None = None,
    state: str | Iterable[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Write NAME.o, NAME.h, NAME.weights, main.c and CMakeLists.txt, which need no Python to run.

    `fn` is a function, and `example_args` a tuple; or both are dicts of those, by the names of
    several entry points. `state` names the parameters that are stored rather than passed at each
    call: by default those that a function writes to, and Sorus's modules, optimizers and
    generators. `dynamic_axes` names the sizes that may vary, as in `{"x": {0: "batch"}}`.

    `fn` may also be what `InferenceSession` takes, with None for `example_args`.
    """
    if not isinstance(directory, str | os.PathLike) or "\0" in os.fsdecode(directory):
        raise InputError(f"the third argument must be the path of a folder, not {directory!r}")
    path, machine = Path(os.fsdecode(directory)), target_for(target, cpu)
    if isinstance(fn, Mapping) or (callable(fn) and not isinstance(fn, Exported)):
        from sorus.exporting.functions import plan_for

        check_destination(path, name)
        write(plan_for(fn, example_args, state, dynamic_axes), path, name, machine)
    elif example_args is not None or state is not None or dynamic_axes is not None:
        raise InputError(
            "a model has its own inputs and sizes: pass None for example_args, and leave out "
            "state and dynamic_axes"
        )
    else:
        export_model(fn, path, name, machine)


def export_model(
    model: Any, path: Path, name: str, target: Target, progress: Progress = lambda stage: None
) -> None:
    check_destination(path, name)
    progress("reading the model")
    with ModelSource(model) as source:
        plan = Plan([EntryPoint("main", import_model(source))])
        write(plan, path, name, target, progress, lambda: _check_unchanged(source))


def _check_unchanged(source: ModelSource) -> None:
    if not source.unchanged():
        raise ModelError(f"{source.label} changed while it was being exported")


def check_destination(path: Path, name: str) -> None:
    pattern = f"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}"
    if not isinstance(name, str) or not re.fullmatch(pattern, name):
        raise InputError(
            f"the name must be a C identifier of at most {_LONGEST_NAME} characters that starts "
            f"with a letter, not {name!r}"
        )
    if re.fullmatch(_RESERVED, name):
        raise InputError(f"functions named {name}_* belong to a library: choose another name")
    folder.check(path)


def write(
    plan: Plan,
    path: Path,
    name: str,
    target: Target,
    progress: Progress = lambda stage: None,
    after_weights: Callable[[], None] = lambda: None,
) -> None:
    progress("optimizing the graph")
    compiling.optimize(plan)
    progress("generating code")
    standalone = compiling.generate(plan, name, target)
    texts = {
        f"{name}.o": llvm.object_code(standalone.llvm_ir, target),
        f"{name}.h": sources.header(name, target, standalone),
        **dict(_replaceable(path, sources.editable(name, target))),
    }

    def write_weights(file: IO[bytes]) -> None:
        progress("packing the weights")
        weights_file.write(file, standalone.header, standalone.weights)
        after_weights()

    writers = {file_name: _writer(contents) for file_name, contents in texts.items()}
    folder.write(path, {f"{name}.weights": write_weights, **writers})


def _writer(contents: bytes) -> Callable[[IO[bytes]], object]:
    return lambda file: file.write(contents)


def _replaceable(path: Path, files: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    for name, contents in files.items():
        is_users = False
        with contextlib.suppress(OSError):
            is_users = not sources.is_unchanged((path / name).read_bytes())
        if is_users:
            warnings.warn(f"{path / name} has your own changes, so it was kept", stacklevel=5)
        else:
            yield name, contents
