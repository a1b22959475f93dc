import re
import runpy

from support.pages import ROOT, run_examples

from sorus import nn


def test_the_pages_examples_run():
    run_examples("docs/nn.md")


def test_the_page_lists_every_public_name():
    assert set(nn.__all__) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/nn.md").read_text()))


def test_the_example_reads_held_out_digits(capsys):
    assert runpy.run_path(str(ROOT / "examples/train_digits.py"))["main"]() >= 0.97
    assert "100%" in capsys.readouterr().out
