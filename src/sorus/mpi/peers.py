"""Python objects between ranks: for the reference backend, and for the job's own bookkeeping."""

import hashlib
import itertools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus.errors import ExecutionError
from sorus.mpi import job
from sorus.native.mpi_abi import channel_name


def fingerprint(*parts: bytes | str) -> int:
    """A non-negative int64."""
    encoded = (x if isinstance(x, bytes) else x.encode(errors="surrogatepass") for x in parts)
    digest = hashlib.blake2b(b"\0".join(encoded), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def headers(group: Sequence[int], mark: int, number: int) -> list[list[int]]:
    """Each member's pair. A user's collective opens in the same way, so a rank that is in one of
    those while this one is here shows as another mark, and not as a hang."""
    own = np.array([mark, number], np.uint64)
    pairs: list[list[int]] = _joined(group, own, [2] * len(group)).reshape(-1, 2).tolist()
    return pairs


def out_of_step(what: str, ranks: Sequence[int]) -> ExecutionError:
    return ExecutionError(
        f"the ranks are out of step: rank {job.current().rank} is {what}, while the ranks "
        f"{list(ranks)} are in another collective"
    )


def gather(value: object, group: Sequence[int]) -> list[Any]:
    """What each member gave, which must be picklable."""
    if len(group) == 1:
        return [value]
    own, mark = pickle.dumps(value, pickle.HIGHEST_PROTOCOL), fingerprint("gather")
    marks, sizes = zip(*headers(group, mark, len(own)), strict=True)
    if strays := [rank for rank, other in zip(group, marks, strict=True) if other != mark]:
        raise out_of_step("exchanging values", strays)
    whole = _joined(group, np.frombuffer(own, np.uint8), sizes)
    ends = itertools.accumulate(sizes)
    return [pickle.loads(whole[end - n : end].data) for n, end in zip(sizes, ends, strict=True)]


def _joined(group: Sequence[int], own: Any, sizes: Sequence[int]) -> Any:
    joined, whole = job.current(), np.empty(sum(sizes), own.dtype)
    channel, number = joined.begin(channel_name("group", *group))
    request = channel.communicator.Iallgatherv(own, [whole, list(sizes)])
    joined.wait(request, channel, number, (own, whole))
    return whole


class OverMpi:
    """The `Peers` of a job. Its messages describe themselves, so all members of a group, and both
    ends of a message, must run on the reference backend if one does."""

    def exchange(self, x: Any, group: tuple[int, ...]) -> list[Any]:
        return gather(x, group)

    def send(self, x: Any, peer: int, tag: int) -> None:
        joined, data = job.current(), pickle.dumps(x, pickle.HIGHEST_PROTOCOL)
        for part in np.array([len(data)], np.uint64), data:
            channel, _ = joined.begin(channel_name("to", peer, tag))
            joined.leave_running(channel.communicator.Isend(part, peer, tag), part)

    def receive(self, peer: int, tag: int) -> Any:
        def fill(part: Any) -> Any:
            channel, number = joined.begin(channel_name("from", peer, tag))
            joined.wait(channel.communicator.Irecv(part, peer, tag), channel, number, part)
            return part

        joined = job.current()
        return pickle.loads(fill(bytearray(fill(np.empty(1, np.uint64))[0])))
