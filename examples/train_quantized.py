"""Fine-tune the network of train_digits.py with 4-bit weights and activations, and convert it to
integer layers."""

import numpy as np
from train_digits import accuracy, digits, fit, network

import sorus
from sorus import nn, quant

BITS = 4


def main(seed=0):
    rng = sorus.random.Generator(seed)
    training, held_out = digits(rng)
    nn.manual_seed(seed)
    model = fit(network(), *training, rng)

    prepared = fit(quant.prepare(model, BITS), *training, rng, epochs=4, lr=0.002)
    converted = quant.convert(prepared)

    models = {"float32": model, "fake-quantized": prepared, "converted": converted}
    scores = {name: accuracy(each, *held_out) for name, each in models.items()}
    for name, score in scores.items():
        print(f"{name:>14}: {score:.1%} of {len(held_out[1])} held-out digits")
    logits = sorus.jit(lambda model: model(held_out[0]))
    difference = np.abs(logits(converted) - logits(prepared)).max()
    print(f"Converting changed a logit by at most {difference:.1e}")
    return scores, difference


if __name__ == "__main__":
    main()
