import pytest
from support.pages import run_examples


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/jit.md",
        "docs/gradients.md",
        "docs/extending.md",
        "docs/training.md",
        "docs/collectives.md",
        "docs/parallel.md",
        "docs/kernel-language.md",
    ],
)
def test_the_examples_run(page):
    run_examples(page)
