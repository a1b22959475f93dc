"""Operators that read images at a grid, or in regions of interest."""

from sorus.errors import ModelError, TypingError
from sorus.frontends.compose import regions, sampling
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.resize import MODES
from sorus.frontends.onnx.node_ops import NodeOps, one_of
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.graph import Value

_OLD_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


@converts("GridSample")
def grid_sample(
    ops: NodeOps, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    mode = one_of("mode", mode, MODES if ops.opset >= 20 else _OLD_MODES)
    padding = one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    mode = _OLD_MODES.get(mode, mode)
    return sampling.grid_sample(ops, x, grid, mode, padding, bool(align_corners))


@converts("AffineGrid")
def affine_grid(ops: NodeOps, theta: Value, size: Value, *, align_corners: int) -> Value:
    shape = ops.shape_from(size)
    if len(shape) not in (4, 5):
        raise ModelError(f"size has {len(shape)} entries, and needs 4 or 5")
    theta = with_shape(ops, theta, (shape[0], len(shape) - 2, len(shape) - 1), "theta")
    return sampling.affine_grid(ops, theta, shape[2:], bool(align_corners))


@converts("RoiAlign")
def roi_align(
    ops: NodeOps,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    kinds = "half_pixel", "output_half_pixel"
    kind = one_of("coordinate_transformation_mode", coordinate_transformation_mode, kinds)
    if not 0 <= sampling_ratio <= dims.MAX_SIZE:
        raise ModelError(f"sampling_ratio can't be {sampling_ratio}")
    return regions.roi_align(
        ops,
        x,
        rois,
        batch_indices,
        (output_height, output_width),
        ops.symbols.fresh,
        scale=spatial_scale,
        samples=sampling_ratio,
        aligned=kind == "half_pixel",
        use_max=one_of("mode", mode, ("avg", "max")) == "max",
    )


@converts("MaxRoiPool")
def max_roi_pool(
    ops: NodeOps, x: Value, rois: Value, *, pooled_shape: tuple[int, ...], spatial_scale: float
) -> Value:
    if rois.rank != 2:
        raise TypingError(f"the regions must be a matrix, not {rois.type}")
    rois = with_shape(ops, rois, (rois.shape[0], 5), "the regions")
    images, boxes = ops.squeeze(ops.slice_axis(rois, 1, 0, 1), [1]), ops.slice_axis(rois, 1, 1, 4)
    fresh = ops.symbols.fresh
    return regions.max_roi_pool(ops, x, boxes, images, pooled_shape, fresh, scale=spatial_scale)
