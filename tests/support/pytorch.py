"""Eager PyTorch as the oracle for `torch.compile`."""

import torch


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="sorus", fullgraph=True, **options)


def randn(*shape, grad=False):
    return torch.randn(shape, generator=torch.manual_seed(sum(shape)), requires_grad=grad)


def _with_gradients(function, inputs):
    results = function(*inputs)
    ends = [y for y in results.values() if isinstance(y, torch.Tensor) and y.requires_grad]
    if not ends:
        return results
    # Each result gets its own cotangent, so that no two faults can cancel.
    torch.manual_seed(0)
    sources = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    return results, torch.autograd.grad(ends, sources, [torch.randn_like(y) for y in ends])


def check(function, *calls, tolerance=2e-5, **options):
    """Compile once a function that returns a dict, and compare values and gradients."""
    native = compiled(function, **options)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for inputs in calls:
            actual, expected = (_with_gradients(f, inputs) for f in (native, function))
            torch.testing.assert_close(
                actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True
            )
