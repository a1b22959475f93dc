"""What the providers that compile whole segments accept, as their makers document it."""

from collections.abc import Mapping
from dataclasses import replace

from sorus.delegation.acceptance import Rule, Table


def _table(rule: Rule, plain: str, restricted: Mapping[str, Rule]) -> Table:
    """`rule` gives the opsets and the types of all."""
    shared = {
        name: replace(own, opsets=rule.opsets, inputs=rule.inputs)
        for name, own in restricted.items()
    }
    return {name: [shared.get(name, rule)] for name in (*plain.split(), *restricted)}


def _tensors(names: str) -> frozenset[str]:
    return frozenset(f"tensor({name})" for name in names.split())


# It would compute float64 in float32, so that is left out.
_TENSORRT_TYPES = _tensors("float float16 bfloat16 int8 int32 int64 bool")
_TENSORRT = _table(
    Rule(opsets=range(9, 26), inputs=[_TENSORRT_TYPES], outputs=[_TENSORRT_TYPES]),
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BatchNormalization Cast Ceil Celu
    Clip Concat ConstantOfShape Cos Cosh DepthToSpace Div Dropout Elu Equal Erf Exp Expand EyeLike
    Flatten Floor GRU Gather GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool
    GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish Identity If IsNaN LRN LSTM
    LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max Mean
    MeanVarianceNormalization Min Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow
    RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape RoiAlign Round Scan Scatter
    ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Sub Sum Tan Tanh ThresholdedRelu Tile Transpose Trilu Upsample Where Xor
    """,
    {
        "AveragePool": Rule(ranks=(4, 5)),
        "Conv": Rule(constants=[1]),
        "ConvTranspose": Rule(constants=[1]),
        "CumSum": Rule(constants=[1]),
        "DequantizeLinear": Rule(constants=[1, 2]),
        "InstanceNormalization": Rule(constants=[1, 2], ranks=(3, 4, 5)),
        # It has no output for the indices.
        "MaxPool": Rule(ranks=(4, 5), outputs=[None, ()]),
        "QuantizeLinear": Rule(constants=[1, 2], outputs=[_TENSORRT_TYPES]),
        "Resize": Rule(
            attributes={
                "mode": ("nearest", "linear"),
                "coordinate_transformation_mode": (
                    "half_pixel",
                    "pytorch_half_pixel",
                    "tf_half_pixel_for_nn",
                    "asymmetric",
                    "align_corners",
                ),
            }
        ),
        "Slice": Rule(constants=[3]),
        "Squeeze": Rule(constants=[1]),
        "TopK": Rule(constants=[1]),
        "Unsqueeze": Rule(constants=[1]),
    },
)

_CANN = _table(
    Rule(),
    """
    Abs Add BatchNormalization Cast Ceil Cos Div Dropout Erf Exp Flatten Floor Gemm
    GlobalAveragePool GlobalMaxPool Identity Log MatMul Mul Neg Reciprocal Relu Reshape Round Sin
    Sqrt Sub Transpose
    """,
    {
        "AveragePool": Rule(ranks=[4]),
        "Conv": Rule(constants=[1, 2], ranks=[4]),
        "MaxPool": Rule(ranks=[4]),
    },
)

DOCUMENTED = {"TensorrtExecutionProvider": _TENSORRT, "CANNExecutionProvider": _CANN}
