"""Cases of matrix products."""

from sorus.ir.dtypes import f32
from support.cpu import Case
from support.ir import tensor

#: Rows, depth and columns, around the sizes of a tile, of an unrolled step and of a vector.
SIZES = [
    (1, 1, 1),
    (1, 37, 1),
    (1, 70, 43),
    (45, 70, 1),
    (19, 1, 21),
    (2, 3, 4),
    (7, 17, 10),
    (8, 64, 64),
    (13, 35, 17),
    (70, 130, 100),
    (0, 4, 5),
    (4, 0, 5),
]
FORMS = ["ab", "aB", "Ab", "AB"]


def product(form, rows, depth, columns, dtype=f32, then=lambda ops, y: y, extra=()):
    """In `form`, an operand in upper case is stored transposed."""

    def function(ops, a, b, *rest):
        a, b = (
            ops.swap_last_axes(x) if c.isupper() else x for c, x in zip(form, (a, b), strict=True)
        )
        return then(ops, ops.matmul(a, b), *rest)

    shapes = zip(form, [(rows, depth), (depth, columns)], strict=True)
    inputs = [tensor(*(shape[::-1] if c.isupper() else shape), dtype=dtype) for c, shape in shapes]
    return Case(f"{form} {rows}x{depth}x{columns} {dtype}", function, [*inputs, *extra])
