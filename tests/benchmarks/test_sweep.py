"""The sweep of shapes, on one of its smallest."""

import json
from pathlib import Path

import pytest


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import sweep

    return sweep


def test_shapes_are_many_and_distinct(sweep):
    assert len({case.name for case in sweep.CASES}) == len(sweep.CASES) >= 100


def test_it_lists_and_records(sweep, tmp_path, capsys):
    records = tmp_path / "records"
    options = ["--only=4x4 by 4x4 c", "--clock=cpu", "--threads=1", "--rounds=2", "--under=inf"]
    sweep.main([*options, "--symbolic", f"--record={records}"])
    assert "matmul: 4x4 by 4x4 constant" in capsys.readouterr().out.splitlines()[-1]
    record = json.loads(records.read_text())
    assert (len(record["ratios"]), record["target"]) == (2, 0.85)
