"""The IR prints, and parses back."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.ir import assert_same, body_text, build, program, random_array, tensor

from sorus import primitives as P
from sorus.backends.reference import run
from sorus.errors import ModelError
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dtypes import BY_SHORT_NAME, FLOATS, extremes, f32, i32
from sorus.ir.graph import Function, Graph
from sorus.ir.parser import parse
from sorus.ir.primitive import PRIMITIVES
from sorus.ir.printer import to_text

SAMPLED = [op for op in PRIMITIVES.values() if op.samples]


def round_trip(module):
    text = to_text(module, weights=True)
    parsed = parse(text)
    assert to_text(parsed, weights=True) == text
    return parsed


@pytest.mark.parametrize("op", SAMPLED, ids=str)
def test_every_sample_round_trips_and_has_the_type_of_its_reference(op):
    dtype = next(dtype for dtype in (f32, i32, *sorted(op.dtypes, key=str)) if dtype in op.dtypes)
    for sample in op.samples:
        arrays = [
            sample.given.get(i, random_array(shape, dtype, i))
            for i, shape in enumerate(sample.shapes)
        ]
        module = build(
            lambda ops, *inputs, attrs=sample.attrs: ops.emit_all(op, inputs, attrs),
            *(tensor(*array.shape, dtype=array.dtype) for array in arrays),
        )
        with np.errstate(all="ignore"):
            found = op.reference(*arrays, **sample.attrs)
        expected = map(np.asarray, found if isinstance(found, tuple) else [found])
        actual = run(round_trip(module), arrays)
        for result, y, wanted in zip(module.main.results, actual, expected, strict=True):
            assert result.type == tensor(*wanted.shape, dtype=wanted.dtype)
            assert_same(y, wanted, exact=True)


CONTROL_FLOW = """\
func @count(%0: i64[]) -> (i64[]) {
  %1: i64[] = constant(value=i64[]{1})
  %2: bool[] = less(%0, %1)
  %3: i64[] = if(%2) from ["count.py:3"] then() {
    return(%0)
  } otherwise() {
    %4: i64[] = sub(%0, %1)
    %5: i64[] = call(%4, callee=@count)
    return(%5)
  }
  return(%3)
}
main("go" %6: bool[], "n" %7: i64[], "x" %8: f32[b, 16, 3]@blocked) -> ("y", "z") {
  %9: i64[] = call(%7, callee=@count)
  bind_size(%9, symbol=<m>)
  require(zero=<min(-b + m, 0)>, message=["too few: ", <m>])
  assert(%6, message=["stopped"])
  %10: i64[2] = sizes(values=[<2*b*m - 1>, -4], shape=[2], dtype=i64)
  %11: f32[b, 16, 3] = while(%6, %8) body(%12: f32[b, 16, 3]) {
    %13: f32[b, 16, 3]@channels_last = fused(%12) body(%14: f32[b, 16, 3]) {
      %15: f32[b, 16, 3] = exp(%14)
      return(%15)
    }
    return(%6, %13)
  }
  return(%10, %11)
}
"""


def test_control_flow_recursion_and_layouts_print_as_they_were_written():
    assert to_text(parse(CONTROL_FLOW)) == CONTROL_FLOW


def test_functions_may_call_each_other():
    module = parse("""
        func @even(%x: f32[]) -> (f32[]) { %y: f32[] = call(%x, callee=@odd) return(%y) }
        func @odd(%x: f32[]) -> (f32[]) { %y: f32[] = call(%x, callee=@even) return(%y) }
        main() -> () { return() }  # a comment
    """)
    even, odd = round_trip(module).functions
    assert (even.graph.first.attrs["callee"], odd.graph.first.attrs["callee"]) == (odd, even)


@pytest.mark.parametrize(
    "name",
    [
        *('say "hi"', "two\nlines", "} {", "%0", "back\\slash\\", "# note", "", "größe", "\0"),
        *("\ud800", "min", "f32", "return", "main", "1", "a-b", "$x", "{0}"),
    ],
    ids=ascii,
)
def test_names_are_data(name):
    size = dims.symbol(name)
    callee = Function(name, Graph(), ())

    def function(ops, x):
        ops.origin = (name, "second")
        ops.require_zero(size - 2, (name, size))
        return ops.apply(P.neg, x)

    module = build(function, tensor(name))
    P.Ops(module.main).emit_all(P.call, [], {"callee": callee})
    module.input_names, module.output_names, module.functions = [name], [name], [callee]
    parsed = round_trip(module)
    check = parsed.main.first
    assert parsed.input_names == parsed.output_names == parsed.input_symbols == [name]
    assert (check.origin, check.attrs["message"]) == ((name, "second"), (name, size))
    assert parsed.functions[0].name == name


@pytest.mark.parametrize("repeats", [0, 1, 400])
@pytest.mark.parametrize("name", BY_SHORT_NAME)
def test_constants_keep_their_values(name, repeats):
    dtype = BY_SHORT_NAME[name]
    more = [np.nan, -0.0, 1 / 3, 1e-7, -6e4] if dtype in FLOATS else [1]
    array = np.array([[*extremes(dtype), *more]] * repeats, dtype)
    parsed = round_trip(build(lambda ops: ops.constant(array)))
    assert_same(literal_of(parsed.main.results[0]).read(), array, exact=True)


def test_text_without_weights_parses_but_does_not_run():
    text = to_text(build(lambda ops: ops.constant(np.ones(17, f32))))
    assert "f32[17]{...}" in text
    with pytest.raises(ModelError, match="left out"):
        run(parse(text), [])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("%y: f32[2] = frobnicate(%x)", "unknown primitive 'frobnicate'"),
        ("%y: f32[2] = neg(%z)", "unknown value '%z'"),
        ("%y: f31[2] = neg(%x)", "unknown dtype 'f31'"),
        ("%y: f32[2]@sideways = neg(%x)", "'sideways' is not a valid Layout"),
        ("%y f32[2] = neg(%x)", "expected ':', found 'f32'"),
        ("%y: f32[2] = add(%x %x)", "expected ',', found '%x'"),
        ("%y: f32[2] = neg(%x) from [3]", "expected a string"),
        ("%y: f32[2] = reshape(%x, shape=[?])", "could not convert"),
        ("%y: f32[n] = constant(value=f32[n]{1})", "a constant needs a fixed shape"),
        ("%y: f32[2] = constant(value=f32[2]{1})", "cannot reshape"),
        ("%y: u8[] = constant(value=u8[]{256})", "out of bounds"),
        ("%y: f32[2] = softmax(%x, axes=" + "[" * 5000, "recursion"),
    ],
    ids=lambda text: text[:40],
)
def test_a_syntax_error_names_its_line(line, problem):
    with pytest.raises(ModelError, match=f"^line 3: .*{re.escape(problem)}"):
        program("%x: f32[2]", "", line, "return(%x)")


@pytest.mark.parametrize(
    "line",
    [
        "%y: f32[2] = reshape(%x, shape=2)",
        '%y: f32[2] = reshape(%x, shape=["2"])',
        "%y: f32[2] = reshape(%x)",
        "%y: f32[2] = neg(%x, axis=1)",
        "%y: f32[2] = constant(value=2)",
        "%y: f32[2] = neg(%y)",
    ],
)
def test_text_that_parses_but_makes_no_sense_is_a_model_error(line):
    with pytest.raises(ModelError):
        program("%x: f32[2]", line, "return(%x)")


def test_text_cut_off_anywhere_is_a_model_error():
    for end in range(0, len(CONTROL_FLOW) - 2, 7):
        with pytest.raises(ModelError, match=r"^line \d+: "):
            parse(CONTROL_FLOW[:end])


def test_nothing_may_follow_main():
    with pytest.raises(ModelError, match="line 2: unexpected 'more'"):
        parse("main() -> () { return() }\nmore")


def manual_blocks(language):
    manual = (Path(__file__).parents[2] / "docs" / "ir.md").read_text()
    return re.findall(f"```{language}\n(.*?)```", manual, re.DOTALL)


def test_the_manual_shows_ir_as_it_prints():
    first, second = manual_blocks("ir")
    assert [to_text(parse(text)) for text in (first, second)] == [first, second]
    (halved,) = run(parse(second), [np.array([8, 2], f32)])
    assert halved.tolist() == [1, 0.25]


def test_the_rule_in_the_manual_fires():
    (source,) = manual_blocks("python")
    module = program("%x: f32[2]", "%a: f32[2] = neg(%x)  %b: f32[2] = add(%a, %x)", "return(%b)")
    names = {"module": module}
    exec(source, names)
    assert names["budget"].fired == ["add_negated_as_sub"]
    assert body_text(module) == ["%1: f32[2] = sub(%0, %0)", "return(%1)"]
