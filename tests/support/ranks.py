"""Ranks as threads of this process, for the reference backend."""

import collections
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

from sorus.primitives.collectives import PEERS

_PATIENCE = 60


class _Peers:
    def __init__(self, rank, mailbox, failed):
        self.rank, self.mailbox, self.failed = rank, mailbox, failed

    def exchange(self, x, group):
        for peer in group:
            self.send(x, peer, group)
        return [self.receive(peer, group) for peer in group]

    def send(self, x, peer, tag):
        self.mailbox(self.rank, peer, tag).put(x.copy())

    def receive(self, peer, tag):
        for _ in range(_PATIENCE * 10):
            try:
                return self.mailbox(peer, self.rank, tag).get(timeout=0.1)
            except queue.Empty:
                if self.failed:
                    break
        raise TimeoutError(f"rank {self.rank} got nothing from rank {peer}")


def on_threads(count, function):
    """`function(rank)` for each rank. The first failure is raised."""
    boxes, lock, failed = collections.defaultdict(queue.Queue), threading.Lock(), []

    def mailbox(*key):
        with lock:
            return boxes[key]

    def run(rank):
        PEERS.set(_Peers(rank, mailbox, failed))
        try:
            return function(rank)
        except BaseException as error:
            failed.append(error)

    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(run, range(count)))
    if failed:
        raise failed[0]
    assert all(box.empty() for box in boxes.values()), "something was sent and never received"
    return results
