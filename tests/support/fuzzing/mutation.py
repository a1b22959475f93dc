"""Random changes to a model: to its structure, to its inputs, and to its bytes."""

import copy
import itertools
import random
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from sorus.frontends.onnx.tensors import TYPE_NAMES
from sorus.frontends.onnx.traversal import all_nodes, all_tensors, subgraphs

_SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 32, 33, 64, 255, 1000]
_HUGE = [
    sign * 2**power + step
    for power in (16, 20, 24, 31, 32, 40, 48, 62)
    for sign, step in ((1, 0), (1, -1), (1, 1), (-1, 0))
] + [2**63 - 1, -(2**63), 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -0.0, -1.0, 0.5, 3.0, 1e-45, 1e-9, 1e4, 1e12, 3e38, -3e38, np.inf, -np.inf, np.nan]
_TEXTS = ["", "\0", "x" * 300, "...", "ij,jk->ikk", "...i,...->", "SAME_LOWER", "VALID", "é"]
_DTYPES = list(TYPE_NAMES)
_FOLLOWERS = ["ReduceSum", "ReduceMax", "Shape", "Size", "Transpose", "Flatten", "Squeeze", "Neg"]
_FOLLOWERS += ["NonZero", "ArgMax", "Softmax", "ConstantOfShape", "Unique"]
_OPERATORS = sorted({schema.name for schema in defs.get_all_schemas() if not schema.domain})
#: There may be nothing to change, or an earlier change may have broken what this one reads.
_MISFITS = LookupError, ValueError, TypeError, OverflowError, DecodeError, defs.SchemaError


class Mutant(NamedTuple):
    #: The seed's name, and what was done to it.
    story: str
    data: bytes
    #: Inputs to start from. They may no longer fit.
    feed: dict


def mutant(number, families):
    """The same for the same number and seeds."""
    rng = random.Random(number)
    family = rng.choice(families)
    seed = rng.choice(family)
    mutator = _Mutator(rng, copy.deepcopy(seed.model), dict(seed.feed), family)
    changes = [change for change in (_Mutator.freeze, _Mutator.loosen) if rng.random() < 0.45]
    changes = list(filter(mutator.tries, changes))
    is_bytewise = rng.random() < 0.15
    count = 0 if is_bytewise else rng.choice([1, 1, 1, 2, 2, 3, 5])
    candidates = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=20)
    changes += itertools.islice(filter(mutator.tries, candidates), count)
    data = mutator.model.SerializeToString()
    story = [seed.name, *(change.__name__ for change in changes), *["bytes"] * is_bytewise]
    return Mutant(", ".join(story), _damaged(data, rng) if is_bytewise else data, mutator.feed)


def _damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = (rng.randrange(len(data) + 1) for _ in range(2))
        length = rng.randint(1, 12)
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
        replaced, new = rng.choice(
            [
                *[(1, flipped)] * 4,
                (1, rng.randbytes(1)),
                (1, rng.choice([b"\0", b"\x7f", b"\xff"])),
                (length, b""),
                (0, b"\xff" * length),
                (length, data[other : other + length]),
                (len(data), b""),
            ]
        )
        data[at : at + replaced] = new
    return bytes(data)


class _Mutator:
    def __init__(self, rng, model, feed, family):
        self.rng, self.model, self.feed, self.family = rng, model, feed, family
        self.graph, self.pick = model.graph, rng.choice

    def tries(self, change):
        """Whether the change could be made."""
        try:
            with np.errstate(all="ignore"):
                change(self)
        except _MISFITS:
            return False
        return True

    def small(self, items, size_of):
        """Small tensors hold the sizes, axes and indices, so they are picked more often."""
        return min((self.pick(items) for _ in range(2)), key=size_of)

    def integer(self):
        return self.pick(_SMALL if self.rng.random() < 0.55 else _HUGE)

    def node(self):
        owners = (self.graph, *self.model.functions)
        return self.pick([node for owner in owners for node in all_nodes(owner.node)])

    def any_graph(self):
        inner = (graph for node in all_nodes(self.graph.node) for graph in subgraphs(node))
        return self.pick([self.graph, *inner])

    def name(self):
        names = [
            name for node in all_nodes(self.graph.node) for name in (*node.input, *node.output)
        ]
        return self.pick([*names, ""])

    def edit(self, items, new):
        """Replace, drop or add an item of a list."""
        at, kind = self.rng.randrange(len(items) + 1), self.rng.random()
        values = list(items)
        if kind < 0.6 and values:
            values[at % len(values)] = new
        elif kind < 0.7:
            values = [new] * len(values)
        elif kind < 0.85:
            del values[at - 1 : at]
        else:
            values[at:at] = [new] * self.pick([1, 1, 1, 2, 30, 70])
        items[:] = values

    def spoiled(self, array):
        """With some extreme elements."""
        flat = array.flatten()
        for _ in range(self.pick([1, 1, 2, 8]) if flat.size else 0):
            new = self.integer() if array.dtype.kind in "biu" else self.pick(_FLOATS)
            flat[self.rng.randrange(flat.size)] = np.array(new).astype(array.dtype)
        return flat.reshape(array.shape)

    def freeze(self):
        """Inputs become constants, and are then folded, packed and read at import."""
        share = self.pick([0.5, 1])
        for info in self.graph.input[self.pick([0, 1, 1]) :]:
            if self.rng.random() < share:
                self.graph.initializer.append(
                    numpy_helper.from_array(self.feed[info.name], info.name)
                )
                self.graph.input.remove(info)

    def loosen(self):
        """Sizes become symbols."""
        for info in self.graph.input:
            if info.type.tensor_type.elem_type != TensorProto.INT64:
                for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                    if self.rng.random() < 0.5:
                        dim.dim_param = self.pick([f"s{dim.dim_value}", f"{info.name}{axis}"])

    def attribute(self):
        node = self.node()
        schema = defs.get_schema(node.op_type, self.model.opset_import[0].version)
        name, formal = self.pick(sorted(schema.attributes.items()))
        attribute = next((x for x in node.attribute if x.name == name), None)
        relatives = (a for s in self.family for n in s.model.graph.node for a in n.attribute)
        known = [a for a in relatives if a.name == name]
        if attribute is None:
            attribute = node.attribute.add(name=name, type=int(formal.type))
        if known and self.rng.random() < (
            0.85 if attribute.type == AttributeProto.STRING else 0.25
        ):
            attribute.CopyFrom(self.pick(known))
        elif attribute.type == AttributeProto.INT:
            attribute.i = self.integer()
        elif attribute.type == AttributeProto.FLOAT:
            attribute.f = self.pick(_FLOATS)
        elif attribute.type == AttributeProto.STRING:
            attribute.s = self.pick(_TEXTS).encode()
        elif attribute.type == AttributeProto.INTS:
            attribute.ints[:] = attribute.ints[:] or [1] * self.pick([1, 2, 2, 4])
            self.edit(attribute.ints, self.integer())
        elif attribute.type == AttributeProto.FLOATS:
            self.edit(attribute.floats, self.pick(_FLOATS))
        elif attribute.type == AttributeProto.STRINGS:
            self.edit(attribute.strings, self.pick([*_TEXTS, "Relu", "Affine"]).encode())

    def lose_attribute(self):
        attributes = self.node().attribute
        attribute = self.pick(attributes)
        if self.rng.random() < 0.7:
            attributes.remove(attribute)
        else:
            attribute.type = self.pick(AttributeProto.AttributeType.values())

    def input_shape(self):
        shape = self.pick(self.any_graph().input).type.tensor_type.shape
        sizes = [dim.dim_param or dim.dim_value for dim in shape.dim]
        self.edit(sizes, self.integer() if self.rng.random() < 0.8 else "n")
        shape.CopyFrom(helper.make_tensor_type_proto(1, sizes).tensor_type.shape)

    def one_size_everywhere(self):
        """This keeps most models valid, and so reaches the kernels."""
        dims = [dim for info in self.graph.input for dim in info.type.tensor_type.shape.dim]
        old, new = self.pick(dims).dim_value, self.pick([0, 0, 1, abs(self.integer()) % 2**63])
        for dim in dims:
            if dim.dim_value == old:
                dim.dim_value = new

    def dtype(self):
        types = [info.type.tensor_type for info in self.graph.input]
        old, new = self.pick(types).elem_type, self.pick(_DTYPES)
        number = helper.np_dtype_to_tensor_dtype(new)
        if self.rng.random() < 0.15:
            self.pick(types).elem_type = self.pick([number, self.rng.randrange(-1, 32)])
            return
        for tensor_type in (x for x in types if x.elem_type == old):
            tensor_type.elem_type = number
        for tensor in (x for x in self.graph.initializer if x.data_type == old):
            array = numpy_helper.to_array(tensor).astype(new)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def opset(self):
        entry = self.pick(self.pick([self.model, *self.model.functions]).opset_import)
        entry.version = self.pick([*range(5, defs.onnx_opset_version() + 2), self.integer()])

    def constant(self):
        tensor = self.small(list(all_tensors(self.model)), TensorProto.ByteSize)
        array, kind = numpy_helper.to_array(tensor), self.rng.random()
        if kind < 0.65:
            array = self.spoiled(array)
        elif kind < 0.9:
            shape = list(array.shape)
            self.edit(shape, self.pick([0, 1, 1, 2]) if len(shape) > 1 else self.pick([0, 1, 2, 3]))
            if np.prod(shape, dtype=float) > 1e5:
                return
            array = np.resize(array, shape)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        if kind >= 0.9:
            self.edit(tensor.dims, self.integer())

    def input_values(self):
        name = self.small([info.name for info in self.graph.input], lambda x: self.feed[x].size)
        self.feed[name] = self.spoiled(self.feed[name])

    def wiring(self):
        node = self.node()
        if self.rng.random() < 0.7:
            self.edit(node.input, self.name())
        else:
            self.edit(node.output, self.pick([self.name(), "extra"]))

    def ports(self):
        graph = self.any_graph()
        ports = self.pick([graph.input, graph.output, graph.output])
        if self.rng.random() < 0.5:
            ports.remove(self.pick(ports))
        else:
            self.pick([ports.add(), self.pick(ports)]).name = self.name()

    def operator(self):
        calls = [(function.domain, function.name) for function in self.model.functions]
        node = self.node()
        node.domain, node.op_type = self.pick([("", self.pick(_OPERATORS)), *calls])

    def follow(self):
        """Another node reads an output, so that it is fused, or never stored."""
        output = self.pick(self.graph.output)
        name, output.name = output.name, output.name + "'"
        self.graph.node.append(helper.make_node(self.pick(_FOLLOWERS), [name], [output.name]))

    def nest(self):
        """The whole graph moves into loops and branches."""
        graph = self.graph
        for level in range(self.pick([1, 1, 1, 2, 3, 12, 30])):
            inner = helper.make_graph(graph.node, "inner", [], graph.output)
            for info in graph.output:
                info.name += "^"
            given, names = f"given{level}", [info.name for info in graph.output]
            if level > 2 or self.rng.random() < 0.5:
                inner.input.extend(
                    map(helper.make_empty_tensor_value_info, (given + "i", given + "c"))
                )
                inner.output.insert(0, inner.input[1])
                value = np.array(1 if level > 2 else self.integer())
                node = helper.make_node("Loop", [given, ""], names, body=inner)
            else:
                value = np.array(self.rng.random() < 0.5)
                node = helper.make_node("If", [given], names, then_branch=inner, else_branch=inner)
            graph.ClearField("node")
            graph.node.append(node)
            self.feed[given] = value
            data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(given, data_type, []))
            if self.rng.random() < 0.5:
                graph.initializer.append(numpy_helper.from_array(value, given))


_WEIGHTS = {
    _Mutator.attribute: 14,
    _Mutator.lose_attribute: 1,
    _Mutator.input_shape: 5,
    _Mutator.one_size_everywhere: 5,
    _Mutator.dtype: 3,
    _Mutator.opset: 2,
    _Mutator.constant: 14,
    _Mutator.input_values: 4,
    _Mutator.wiring: 3,
    _Mutator.ports: 1,
    _Mutator.operator: 1,
    _Mutator.follow: 2,
    _Mutator.nest: 2,
}
