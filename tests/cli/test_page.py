"""`sorus inspect --html`, and the commands with a delegate."""

import base64
import hashlib
import itertools
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser
from support.onnx_models import model, node, normal, single

HOSTILE = "</script><script>alert(1)</script><!--<img src=x onerror='a()'>\"&amp; $data \u2028"
LOOP = """<ir_version: 10, opset_import: ["": 20]>
g (float[n, 40] x, int64 turns) => (float[n, 40] y) {
    [outside] a = Exp(x)
    [repeat] y = Loop(turns, "", x) <body = b (int64 i, bool c, float[n, 40] s) => (c, r) {
        [inside] t = Softmax(s)
        [again] r = Mul(t, a)
    }>
}"""
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.append((self.tags[-1][0], text))

    def within(self, wanted):
        return [text for tag, text in self.texts if tag == wanted]


@pytest.fixture
def page_of(cli):
    def write(net, *options):
        onnx.save(net, "m.onnx")
        cli("inspect", "m.onnx", "--html", "m.html", *options)
        page = Page(Path("m.html").read_text())
        return page, json.loads(page.within("script")[0])

    return write


def hostile_model():
    x, y = HOSTILE + "x", HOSTILE + "y"
    return model([node("Relu", [x], [y], name=HOSTILE)], {x: [HOSTILE, 2]}, [y])


def test_names_are_only_data_and_nothing_is_loaded(page_of):
    page, data = page_of(hostile_model())
    assert data["origins"] == [{"name": HOSTILE, "op": "Relu"}]
    assert data["sizes"] == [[HOSTILE, 1]]
    assert page.tags == page_of(single("Relu", {"x": [2]}))[0].tags
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    (policy,) = (x["content"] for _, x in page.tags if "http-equiv" in x)
    assert policy.startswith("default-src 'none'")
    for kind in "style", "script":
        digest = hashlib.sha256(page.within(kind)[-1].encode()).digest()
        assert f"{kind}-src 'sha256-{base64.b64encode(digest).decode()}';" in policy


@pytest.mark.skipif(not BROWSER, reason="neither Chromium nor Chrome is installed")
def test_a_browser_shows_names_as_text(page_of, tmp_path):
    page_of(hostile_model())
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    address = (tmp_path / "m.html").as_uri() + "#tab=after&box=1"
    shown = Page(subprocess.check_output([*command, address], text=True, timeout=120))
    # The panel is filled last, so the graph has been drawn too.
    assert HOSTILE in shown.within("p")
    assert HOSTILE + "y" in "".join(text for tag, text in shown.texts if tag in ("span", "wbr"))
    assert [tag for tag, _ in shown.tags if tag in ("script", "img")] == ["script", "script"]


def test_a_kernel_leads_to_the_nodes_of_the_model(page_of, net):
    _, data = page_of(onnx.load("net.onnx"), "--shape", "rows=100")
    titles = {k: [box["title"] for box in x["boxes"]] for k, x in data["drawings"].items()}
    assert titles["model"] == ["x", "b", "MatMul", "Sub", "Softmax", "y"]
    assert len(titles["after"]) < len(titles["before"])
    (launch,) = (launch for launch in data["launches"] if launch["flops"])
    assert (launch["flops"], launch["seconds"] > 0) == (2 * 100 * 4 * 3, True)
    box = data["drawings"]["after"]["boxes"][launch["box"]]
    assert [data["origins"][number]["name"] for number in box["origins"]] == ["project", "shift"]
    value = data["drawings"]["after"]["values"][box["outputs"][0]]
    assert (value["type"], value["sized"], value["bytes"]) == ("f32[rows, 3]", "f32[100, 3]", 1200)


def test_a_loop_holds_its_body_and_its_memory(page_of):
    _, data = page_of(parser.parse_model(LOOP), "--shape", "n=50")
    boxes, memory = data["drawings"]["model"]["boxes"], data["memory"]
    (loop,) = (box for box in boxes if box["title"] == "Loop")
    assert {"Softmax", "Mul"} <= {boxes[i]["title"] for i in loop["regions"][0]["boxes"]}
    (span,) = memory["regions"]
    buffers = [buffer for slot in memory["slots"] for buffer in slot["buffers"]]
    (outer,) = (x for x in buffers if data["launches"][x["writer"]]["name"] == "exp")
    assert (outer["type"], outer["bytes"], outer["end"]) == ("f32[50, 40]", 8000, span["end"])
    for slot in memory["slots"]:
        lives = sorted((buffer["start"], buffer["end"]) for buffer in slot["buffers"])
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(lives))


def test_layouts_are_shown(page_of):
    weights = {"w": normal(16, 16, 1, 1)}
    nodes = [node("Conv", "x w", "a"), node("Conv", "a w", "y")]
    _, data = page_of(model(nodes, {"x": [1, 16, 4, 4]}, "y", weights))
    layouts = {k: {value["layout"] for value in x["values"]} for k, x in data["drawings"].items()}
    assert layouts["model"] == {"plain"} < layouts["after"]


def test_a_model_that_fails_still_gets_a_page(page_of):
    _, data = page_of(single("Gather", {"x": ["n"]}, {"at": [40]}))
    assert "40" in data["profileFailure"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inspect --html net.onnx", "must end in .html"),
        ("inspect --html nowhere/a.html", "there is no folder"),
        ("inspect --html a.html --llvm", "choose one"),
        ("inspect --html a.html --target neon", "take no --target"),
        ("inspect --shape 2x4", "only apply with --html"),
        ("run --delegate-operators missing", "need --delegate"),
        ("run --delegate CPUExecutionProvider --delegate-option fast", "takes NAME=VALUE"),
        ("run --delegate CANNExecutionProvider", "has no provider 'CANNExecutionProvider'"),
    ],
)
def test_bad_options(cli, net, arguments, cause):
    command, *options = arguments.split()
    assert cause in cli(command, "net.onnx", *options, status=1)


def test_a_delegate_is_shown_and_run(cli, net):
    options = "--delegate", "CPUExecutionProvider", "--delegate-operators", "Sub"
    said = cli("inspect", "net.onnx", *options)
    assert "CPUExecutionProvider gets 1 of 3 nodes. A call runs 3 segments." in said
    assert re.search(
        r"Segment 2: CPUExecutionProvider, 1 node\n  takes 'product', 'b'\n  gives 'shifted'\n"
        r"  the provider accepts it:\n    node 'shift' \(Sub\)",
        said,
    )
    cli("run", "net.onnx", "x.npy", "b.npy", "-o", "y.npy", *options)
    np.testing.assert_allclose(np.load("y.npy"), net["y"], 1e-5)
    assert "No such option" in cli("bench", "net.onnx", *options, status=2)


def test_strings_on_the_command_line(cli):
    onnx.save(single("StringConcat", {"a": (object, ["n"]), "b": (object, ["n"])}), "m.onnx")
    np.save("a.npy", np.array(["in", "out"]))
    options = "--delegate", "CPUExecutionProvider"
    said = cli("run", "m.onnx", "a.npy", "a.npy", "-o", "y.npy", *options)
    assert "string[2]  ['inin', 'outout']" in said
    assert np.load("y.npy").tolist() == ["inin", "outout"]
    assert "can't make up the input 'a'" in cli("run", "m.onnx", *options, status=1)
    assert "Sorus refuses it: it has no StringConcat" in cli("inspect", "m.onnx", *options)
