"""Amounts as people write them, such as "80 GiB", "100 Gbit/s" and "5 us"."""

import math
import numbers
import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from sorus.errors import InputError

_AMOUNT = re.compile(r"([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?\s*(.*)")
_PREFIXES = ("", "k", "m", "g", "t", "p")
_SECONDS = {"s": 0, "ms": -3, "us": -6, "\N{GREEK SMALL LETTER MU}s": -6, "ns": -9}


def _multiple(prefix: str, base: int = 1000) -> Decimal:
    is_binary = prefix.lower().endswith("i")
    return Decimal(1024 if is_binary else base) ** _PREFIXES.index(prefix[:1].lower())


def _of_size(unit: str) -> Decimal | None:
    if not (match := re.fullmatch(r"([kmgtp]i?|)(b|bytes?|)", unit.lower())) or not unit:
        return None
    # "4G" is binary, as for ulimit, Slurm and Docker.
    return _multiple(match[1], 1000 if match[2] else 1024)


def _of_bandwidth(unit: str) -> Decimal | None:
    if not (match := re.fullmatch(r"([kmgtp]i?|)(b|bits?|bytes?)(/s|/sec|ps)", unit, re.I)):
        return None
    prefix, what, per = match.groups()
    # In text that is all in one case, the case of the B says nothing.
    if (what == "b" and unit.islower() and per != "ps") or (what == "B" and per == "PS"):
        return None
    return _multiple(prefix) / (8 if what == "b" or what.lower().startswith("bit") else 1)


def _of_flops(unit: str) -> Decimal | None:
    match = re.fullmatch(r"([kmgtp]?)flop(s|s?/s|s?/sec)", unit.lower())
    return _multiple(match[1]) if match else None


def _of_time(unit: str) -> Decimal | None:
    power = _SECONDS.get(unit.casefold().removesuffix("ec"))
    return None if power is None else Decimal(10) ** power


class Kind(NamedTuple):
    #: What one of a unit is worth, in bytes or seconds, or None if it is not of this kind.
    worth: Callable[[str], Decimal | None]
    examples: str
    #: The units in which it is written, from the largest.
    units: tuple[str, ...]

    def parse(self, value: object, name: str) -> Decimal:
        match = _AMOUNT.fullmatch(value.strip()) if isinstance(value, str) else None
        worth = self.worth("".join(match[3].split())) if match else None
        if match is None or worth is None:
            raise InputError(f"{name} must be a number and a unit, {self.examples}, not {value!r}")
        return Decimal(match[1] + (match[2] or "")) * worth

    def text(self, amount: float) -> str:
        """It parses to the same amount."""
        for unit in self.units:
            count = Decimal(str(amount)) / (self.worth(unit) or 1)
            if count >= 1 and (self is not SIZE or count == int(count)):
                break
        return f"{count.normalize():f} {unit}"


SIZE = Kind(_of_size, 'as in "80 GiB" or "512 MB"', ("TiB", "GiB", "MiB", "KiB", "B"))
BANDWIDTH = Kind(_of_bandwidth, 'as in "25 GB/s" or "100 Gbit/s"', ("TB/s", "GB/s", "MB/s", "B/s"))
FLOPS = Kind(_of_flops, 'as in "60 TFLOP/s"', ("TFLOP/s", "GFLOP/s", "MFLOP/s", "FLOP/s"))
TIME = Kind(_of_time, 'as in "5 us" or "0.2 ms"', ("s", "ms", "us", "ns"))


def parse_bytes(value: object, name: str = "the size") -> int:
    """A positive size, from a number of bytes or from text such as "2 GiB"."""
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,30}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        nbytes = int(SIZE.parse(value, name))
    else:
        nbytes = math.floor(float(value)) if 0 < float(value) < math.inf else 0
    if nbytes < 1:
        raise InputError(f"{name} must be at least one byte, and finite, not {value!r}")
    return nbytes
