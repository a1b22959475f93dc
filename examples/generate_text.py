"""Continue a text with DistilGPT2. One compile serves the prompt and every length of the cache.

    python benchmarks/workloads.py distilgpt2    # exports the model, and prints its path
    python examples/generate_text.py PATH "Once upon a time"

The tokenizer comes from the `transformers` package.
"""

import sys
from collections.abc import Iterator

import numpy as np

import sorus


def generate(session: sorus.InferenceSession, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest token, `count` times. The inputs after the first are past keys and values."""
    ids, *pasts = session.get_inputs()
    cache = [np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32) for past in pasts]
    unseen = prompt
    for _ in range(count):
        feed = {past.name: array for past, array in zip(pasts, cache, strict=True)}
        logits, *cache = session.run(None, {ids.name: np.array([unseen]), **feed})
        unseen = [int(logits[0, -1].argmax())]
        yield unseen[0]


def main(path: str, text: str) -> None:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokens = generate(sorus.InferenceSession(path), tokenizer.encode(text), count=40)
    print(text + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
