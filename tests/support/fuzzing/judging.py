"""Loading and running one file in a worker, and telling a fault from a model that asks too much.

The worker tells Sorus that the machine is small. A model that needs more must be refused, so any
growth far beyond that is a fault. A model may loop for ever, but must then stop when it is
interrupted, as by Ctrl-C. A single kernel can't be, and one may read a tensor that is never stored,
and so has any size. So a call that doesn't stop is a fault unless one operation of it is also too
much for NumPy. Loading must always end. Time is CPU time, so a busy machine changes nothing.
"""

import math
import random
import re
import signal
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import sorus
from sorus.backends import reference
from sorus.errors import ExecutionError, InputError, InternalError
from sorus.executable import limits
from sorus.frontends.onnx.tensors import TYPE_NAMES
from support.onnx_models import imported
from support.workers import Worker, WorkerLost

RAN, REFUSED, FAILED = "ran", "refused", "failed"
LOADED, INTERRUPTED, VAST = "only loaded", "interrupted", "too much work"

MACHINE_BYTES = 64 << 20
#: Weights, outputs and the arena may each fill the machine, and the compiler needs some too.
_MOST_GROWTH = 8 * MACHINE_BYTES
_RUN_SECONDS = 0.5
_MOST_INPUT_ELEMENTS = 1 << 20
_DTYPES = {f"tensor({name})": dtype for dtype, name in TYPE_NAMES.items()}


class Verdict(NamedTuple):
    status: str
    #: Failures that have the same cause have the same kind.
    kind: str = ""
    detail: str = ""


class Judge(Worker):
    def __init__(self, seconds=30):
        super().__init__(_judged, seconds, most_growth=_MOST_GROWTH)

    def verdict(self, number, mutant):
        arguments = number, mutant.data, mutant.feed
        try:
            return self.call(_compiled, *arguments)
        except WorkerLost as lost:
            failure = Verdict(FAILED, *lost.args)
        if failure.kind != "hang" or f" in {_run_each.__name__}\n" not in failure.detail:
            return failure
        try:
            is_vast = self.call(_Reference, *arguments).status == VAST
        except WorkerLost as lost:
            is_vast = lost.args[0] != "crash"
        return Verdict(VAST) if is_vast else failure


def _compiled(data):
    return sorus.InferenceSession(data, threads=1)


class _Reference:
    """A session that runs on NumPy, and stops at the first tensor that the machine can't hold."""

    def __init__(self, data):
        self.get_inputs, self._module = _compiled(data).get_inputs, imported(data)

    def run(self, output_names, feed):
        def observe(value, array):
            if array.nbytes > MACHINE_BYTES:
                raise _Vast

        try:
            reference.run(self._module, list(feed.values()), observe)
        except ExecutionError as error:
            raise _Vast if "out of memory" in str(error) else error from None


class _Vast(Exception):
    pass


class _Interrupted(KeyboardInterrupt):
    pass


def _interrupt(*ignored):
    raise _Interrupted


def _judged(load, number, data, examples):
    limits.available_memory = lambda: MACHINE_BYTES
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, _interrupt)
    try:
        session = load(data)
        feeds = [_fitting(session, examples, rng) for rng in (None, random.Random(number))]
        if feeds[0] is None:
            return Verdict(LOADED)
        try:
            signal.setitimer(signal.ITIMER_PROF, _RUN_SECONDS)
            _run_each(session, [feed for feed in feeds if feed is not None])
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _Interrupted:
        return Verdict(INTERRUPTED)
    except _Vast:
        return Verdict(VAST)
    except Exception as error:
        if isinstance(error, sorus.SorusError) and not isinstance(error, InternalError):
            return Verdict(REFUSED, type(error).__name__, str(error))
        return Verdict(FAILED, _kind_of(error), traceback.format_exc())
    return Verdict(RAN)


def _run_each(session, feeds):
    """Raises the first refusal last, since a session must outlive one."""
    refusals = []
    for feed in feeds:
        try:
            session.run(None, feed)
        except (ExecutionError, InputError) as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]


def _kind_of(error):
    while error.__cause__:
        error = error.__cause__
    place = traceback.extract_tb(error.__traceback__)[-1]
    module = re.sub(r".*/(sorus|site-packages)/", "", place.filename)
    return f"{type(error).__name__} in {module}, {place.name}"


def _fitting(session, examples, rng):
    """The examples, made to fit. With `rng`, symbols get other sizes. None if they'd be huge."""
    feed, sizes = {}, {}
    for info in session.get_inputs():
        example = examples.get(info.name, np.arange(3))
        for axis, size in enumerate(info.shape):
            usual = example.shape[axis] if axis < example.ndim else 2
            sizes.setdefault(size, rng.choice([0, 1, 2, 5, 19, usual, usual]) if rng else usual)
        shape = [size if isinstance(size, int) else sizes[size] for size in info.shape]
        if math.prod(max(size, 1) for size in shape) > _MOST_INPUT_ELEMENTS:
            return None
        feed[info.name] = np.resize(example, shape).astype(_DTYPES[info.type])
    return feed
