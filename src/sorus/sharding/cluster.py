"""What the planner knows of the machines."""

from dataclasses import dataclass
from typing import NamedTuple


class Link(NamedTuple):
    """Sending n bytes to a peer, while receiving as many, takes `latency + n / bandwidth`."""

    #: In seconds.
    latency: float
    #: In bytes a second, for each device while all of them send.
    bandwidth: float


@dataclass(frozen=True)
class Cluster:
    """The rates are those of one device, while all of them work. A host's ranks are neighbours."""

    devices: int
    devices_per_host: int
    #: The bytes of each device that tensors may take.
    memory: int
    #: Floating-point operations a second, in a large float32 matrix product.
    flops: float
    #: Bytes read and written a second, by elementwise work on arrays that no cache holds.
    memory_bandwidth: float
    #: The size of a device's share of the last cache, and the same rate for arrays within that.
    cache: int
    cache_bandwidth: float
    #: The seconds that a kernel takes on next to nothing.
    launch: float
    within_host: Link
    between_hosts: Link
