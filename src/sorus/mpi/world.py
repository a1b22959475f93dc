"""This process's place in the job. One that no launcher started is a job of one rank."""

import collections
from typing import Any, TypeVar

from sorus.errors import InputError
from sorus.mpi import job, launcher, peers
from sorus.mpi.launcher import is_launched, ranks_on_host

__all__ = [
    "agree",
    "communicator",
    "gather",
    "is_launched",
    "rank",
    "ranks_on_host",
    "share",
    "size",
]

_T = TypeVar("_T")
_AGREE = peers.fingerprint("agree")
_MOST_SHOWN = 200


def communicator() -> Any:
    """An mpi4py communicator of all ranks, apart from the user's and from compiled code's. A wait
    on it does not notice a rank that has exited, so call `agree` first."""
    return job.current().spare


def _is_rank() -> bool:
    """A rank's child, such as one that loads data, may ask for its place but not start MPI."""
    return is_launched() and not launcher.is_child_of_rank()


def rank() -> int:
    """This process's number in the job, from 0."""
    return job.current().rank if _is_rank() else launcher.stated_rank()


def size() -> int:
    """How many ranks the job has."""
    return job.current().size if _is_rank() else launcher.stated_size()


def gather(value: _T) -> list[_T]:
    """Each rank's picklable value, on all ranks."""
    return peers.gather(value, range(size()))


def share(value: _T) -> _T:
    """Rank 0's picklable value, on all ranks."""
    first: _T = peers.gather(value if rank() == 0 else None, range(size()))[0]
    return first


def agree(what: str, token: bytes | str) -> None:
    """Raise on all ranks unless all give the same arguments. The message starts "the ranks disagree
    about `what`", and shows the tokens if they are text."""
    if size() == 1:
        return
    headers = peers.headers(range(size()), _AGREE, peers.fingerprint(what, token))
    if headers.count(headers[0]) == len(headers):
        return
    if strays := [other for other, (mark, _) in enumerate(headers) if mark != _AGREE]:
        raise peers.out_of_step(f"checking {what}", strays)
    sides = collections.defaultdict(list)
    for other, side in enumerate(gather((what, token))):
        sides[side].append(other)
    texts = [token for _, token in sides if isinstance(token, str)]
    # Long texts are shown from shortly before their first difference.
    alike = next((i for i, x in enumerate(zip(*texts, strict=False)) if len(set(x)) > 1), None)
    start = max((min(map(len, texts), default=0) if alike is None else alike) - _MOST_SHOWN // 2, 0)
    lines = []
    for (theirs, token), ranks in sides.items():
        shown = token[start:][:_MOST_SHOWN] if isinstance(token, str) else token[:8].hex()
        subject = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {ranks}"
        lines.append(
            f"\n  {subject}{f' ({theirs})' * (theirs != what)}: {'...' * bool(start)}{shown}"
        )
    raise InputError(f"the ranks disagree about {what}:{''.join(lines)}")
