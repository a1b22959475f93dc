import dataclasses

import numpy as np
import pytest
from support.pages import ROOT

from sorus import SorusError
from sorus.sharding import cluster_file, units
from sorus.sharding.cluster import Cluster, Link

EXAMPLE = (ROOT / "examples/cluster.toml").read_text()
LINKS = Link(5e-6, 200e9), Link(15e-6, 12.5e9)
CLUSTER = Cluster(64, 8, 80 << 30, 60e12, 2e12, 40 << 20, 5e12, 4e-6, *LINKS)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_example_is_read(tmp_path, encoding, newline):
    (path := tmp_path / "cluster.toml").write_text(EXAMPLE, encoding, newline=newline)
    assert cluster_file.read(path) == CLUSTER


def test_what_is_written_reads_back_exactly():
    odd = dataclasses.replace(CLUSTER, memory=10**9 + 1, flops=1e11 / 3, cache=0, launch=1e-10 / 7)
    for cluster in (CLUSTER, odd):
        assert cluster_file.parse(cluster_file.to_text(cluster)) == cluster
    assert 'memory = "80 GiB"\nflops = "60 TFLOP/s"' in cluster_file.to_text(CLUSTER)


def test_only_what_matters_must_be_given():
    text = 'memory = "1 GB"\nflops = "2 GFLOPS"\nmemory_bandwidth = "3 GB/s"\n'
    link = 'within_host = {latency = 0, bandwidth = "8 Gbps"}\n'
    want = Cluster(4, 4, 10**9, 2e9, 3e9, 0, 3e9, 0, Link(0, 1e9), Link(0, 1e9))
    assert cluster_file.parse(f"{text}{link}devices = 4") == want
    assert cluster_file.parse(f"{text}devices = 1").devices_per_host == 1


def test_units():
    for text in [
        "2 GiB",
        "2G",
        " 2gib ",
        "2048\xa0Mi",
        "2147483648",
        2**31,
        2.0**31,
        np.int64(2**31),
    ]:
        assert cluster_file.parse_bytes(text) == 2**31
    assert cluster_file.parse_bytes("1.5 GB") == cluster_file.parse_bytes("1.5e3 mb") == 15 * 10**8
    for text in ["2 GB/s", "16 Gb/s", "16 Gbps", "16 gbps", "2 GBps", "16000 Mbit / s"]:
        assert units.BANDWIDTH.parse(text, "") == 2e9
    for text in ["5 us", "5\N{MICRO SIGN}s", "5 usec", "5000 ns", ".005 ms", "5e-6 s"]:
        assert float(units.TIME.parse(text, "")) == 5e-6
    for bad in ["", "GiB", "1,5 GiB", "2 GB/s", "-1 GB", "0 B", 0, True, None, np.nan, np.inf]:
        with pytest.raises(SorusError, match="memory_limit must be"):
            cluster_file.parse_bytes(bad, "memory_limit")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("flops =", "FLOP =", "'FLOP' is unknown: did you mean flops"),
        ("[between_hosts]", "[network]", "'network' is unknown: the keys are devices, "),
        ('latency = "15 us"', 'launch = "1 us"', r"launch is inside \[between_hosts\]: move it"),
        ('latency = "15 us"', "", "between_hosts.latency is missing"),
        ("devices_per_host = 8", "", "devices_per_host is missing"),
        ('cache = "40 MiB"', "", "cache is missing"),
        (EXAMPLE[EXAMPLE.index("[between") :], "", r"\[between_hosts\] is missing"),
        ("[within_host]", "[[within_host]]", "within_host must be a table"),
        ("devices = 64", "devices = 0", "devices must be a whole number from 1"),
        ("devices = 64", "devices = true", "not True"),
        ('"80 GiB"', "80", 'memory must be a number and a unit, as in "80 GiB" .* not 80'),
        ('"80 GiB"', "80 GiB", "not valid TOML: .* line 6, .* quotes"),
        ('"200 GB/s"', '"200 gb/s"', '"25 GB/s" or "100 Gbit/s", not \'200 gb/s\''),
        ('"200 GB/s"', '"200 GB"', "within_host.bandwidth must be"),
        ('"2 TB/s"', '"0 TB/s"', "memory_bandwidth can't be as little"),
        ("invented", "\udcff", "not text in UTF-8"),
    ],
)
def test_mistakes_are_explained(tmp_path, old, new, message):
    (path := tmp_path / "cluster.toml").write_text(
        EXAMPLE.replace(old, new), errors="surrogateescape"
    )
    with pytest.raises(SorusError, match=f"cluster.toml.*{message}"):
        cluster_file.read(path)
