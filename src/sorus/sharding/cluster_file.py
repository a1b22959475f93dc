"""A cluster's description in TOML. docs/clusters.md has the keys."""

import difflib
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sorus.errors import InputError
from sorus.sharding.cluster import Cluster, Link
from sorus.sharding.units import BANDWIDTH, FLOPS, SIZE, TIME, Kind, parse_bytes

__all__ = ["parse", "parse_bytes", "read", "to_text"]

_COUNTS = ("devices", "devices_per_host")
_AMOUNTS = {
    "memory": SIZE,
    "flops": FLOPS,
    "memory_bandwidth": BANDWIDTH,
    "cache": SIZE,
    "cache_bandwidth": BANDWIDTH,
    "launch": TIME,
}
_LINKS = ("within_host", "between_hosts")
_OF_LINK = {"latency": TIME, "bandwidth": BANDWIDTH}
_MAY_BE_ZERO = ("cache", "launch", "latency")
_MOST_DEVICES = 1 << 20


def read(path: str | os.PathLike[str]) -> Cluster:
    name = repr(os.fspath(path))
    try:
        return parse(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"can't read {name}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not text in UTF-8: save it in that encoding") from None
    except InputError as error:
        raise InputError(f"in {name}: {error}") from None


def parse(text: str) -> Cluster:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        example = 'Lines look like devices = 8 and memory = "80 GiB", with straight quotes'
        raise InputError(f"this is not valid TOML: {error}. {example}") from None
    _check_keys(table, (*_COUNTS, *_AMOUNTS, *_LINKS))
    links = {key: _link(table[key], key) for key in _LINKS if key in table}
    devices = _count(table, "devices")
    is_spread = "devices_per_host" in table or "between_hosts" in table
    per_host = min(_count(table, "devices_per_host"), devices) if is_spread else devices
    memory_bandwidth = _amount(table, "memory_bandwidth")
    for key, is_used in zip(_LINKS, (per_host > 1, devices > per_host), strict=True):
        if is_used and key not in links:
            raise InputError(f"the table [{key}] is missing, with its latency and bandwidth")
    unused = next(iter(links.values()), Link(0.0, memory_bandwidth))
    has_cache = "cache" in table or "cache_bandwidth" in table
    return Cluster(
        devices=devices,
        devices_per_host=per_host,
        memory=int(_amount(table, "memory")),
        flops=_amount(table, "flops"),
        memory_bandwidth=memory_bandwidth,
        cache=int(_amount(table, "cache")) if has_cache else 0,
        cache_bandwidth=_amount(table, "cache_bandwidth") if has_cache else memory_bandwidth,
        launch=_amount(table, "launch") if "launch" in table else 0.0,
        within_host=links.get("within_host", unused),
        between_hosts=links.get("between_hosts", unused),
    )


def to_text(cluster: Cluster) -> str:
    lines = [f"{key} = {getattr(cluster, key)}" for key in _COUNTS] + _lines(cluster, _AMOUNTS)
    for key in _LINKS:
        lines += ["", f"[{key}]", *_lines(getattr(cluster, key), _OF_LINK)]
    return "\n".join([*lines, ""])


def _lines(record: Cluster | Link, kinds: Mapping[str, Kind]) -> list[str]:
    return [f'{key} = "{kind.text(getattr(record, key))}"' for key, kind in kinds.items()]


def _check_keys(table: Mapping[str, Any], known: Sequence[str], prefix: str = "") -> None:
    for key in table:
        if key in known:
            continue
        if prefix and key in (*_COUNTS, *_AMOUNTS):
            raise InputError(f"{key} is inside [{prefix[:-1]}]: move it above the first table")
        close = difflib.get_close_matches(key.lower(), known, 1, 0.75)
        advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
        raise InputError(f"the key {prefix + key!r} is unknown: {advice}")


def _count(table: Mapping[str, Any], key: str) -> int:
    if key not in table:
        raise InputError(f"{key} is missing: add a line such as {key} = 8")
    if type(count := table[key]) is not int or not 1 <= count <= _MOST_DEVICES:
        limits = f"from 1 to {_MOST_DEVICES}, with no quotes"
        raise InputError(f"{key} must be a whole number {limits}, not {count!r}")
    return count


def _amount(table: Mapping[str, Any], key: str, prefix: str = "") -> float:
    """A number alone is refused: who writes `latency = 5` doesn't mean seconds."""
    kind, name = (_AMOUNTS | _OF_LINK)[key], prefix + key
    if key not in table:
        raise InputError(f"{name} is missing: give it {kind.examples}")
    is_zero = type(table[key]) in (int, float) and table[key] == 0
    amount = 0.0 if is_zero else float(kind.parse(table[key], name))
    if amount < 1 and key not in _MAY_BE_ZERO:
        raise InputError(f"{name} can't be as little as {table[key]!r}")
    return amount


def _link(table: Any, key: str) -> Link:
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table [{key}], with a latency and a bandwidth")
    _check_keys(table, list(_OF_LINK), f"{key}.")
    return Link(*(_amount(table, name, f"{key}.") for name in _OF_LINK))
