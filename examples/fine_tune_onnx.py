"""Fine-tune MiniLM's last layer straight from its ONNX file, and save it back as ONNX.

The model learns to match a support desk's jargon to plain words. This needs the `hub` extra and
the `transformers` package, for its tokenizer.
"""

import sys

import numpy as np
from transformers import AutoTokenizer

import sorus
from sorus import nn, optim

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PAIRS = {
    "code amber": "the payment was declined",
    "a ghost order": "the parcel never arrived",
    "lockout": "the refund is still pending",
    "twin ticket": "the customer was charged twice",
    "cold start": "the account has not been activated",
    "boomerang": "the address is wrong",
}


def embed(states, tokens):
    total = (states * tokens["attention_mask"][..., None].astype(np.float32)).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def similarities(states, tokens):
    jargon, meanings = np.split(embed(states, tokens), 2)
    return jargon @ meanings.T


def loss(model, tokens):
    scores = 20 * similarities(model(**tokens), tokens)
    return nn.cross_entropy(scores, np.arange(len(scores)))


@sorus.jit
def step(model, optimizer, tokens):
    value, gradient = sorus.value_and_grad(loss)(model, tokens)
    optimizer.step(model, gradient)
    return value


def tokenized(texts):
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    return dict(tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="np"))


def matched(path, tokens):
    (states,) = sorus.InferenceSession(path).run(None, tokens)
    return np.sum(similarities(states, tokens).argmax(axis=1) == np.arange(len(PAIRS)))


def main(output="minilm-tuned.onnx"):
    original, tokens = f"hf://{REPOSITORY}/onnx/model.onnx", tokenized([*PAIRS, *PAIRS.values()])
    model = sorus.load_model(original, trainable=r"layer\.5")
    optimizer = optim.AdamW(model, lr=2e-4)
    losses = [step(model, optimizer, tokens) for _ in range(20)]
    model.save(output)

    print(f"Trained {len(model.weights)} weights. Loss: {losses[0]:.3f} to {losses[-1]:.3f}")
    print(f"Pairs matched, of {len(PAIRS)}: {matched(original, tokens)} before,", end=" ")
    print(f"{matched(output, tokens)} by {output}")


if __name__ == "__main__":
    main(*sys.argv[1:])
