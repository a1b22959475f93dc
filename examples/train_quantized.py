"""Fine-tune the network of train_digits.py with 4-bit weights and activations, and convert it to
integer layers."""

import numpy as np
from train_digits import digits, fit, network

import sorus
from sorus import nn, quant

BITS = 4


@sorus.jit
def predict(model, images):
    return model(images)


def main(seed=0):
    rng = sorus.random.Generator(seed)
    training, (images, labels) = digits(rng)
    nn.manual_seed(seed)
    model = fit(network(), *training, rng)

    prepared = fit(quant.prepare(model, BITS), *training, rng, epochs=4, lr=0.002)
    converted = quant.convert(prepared)

    models = {"float32": model, "fake-quantized": prepared, "converted": converted}
    logits = {name: predict(each, images) for name, each in models.items()}
    scores = {name: np.mean(x.argmax(axis=1) == labels) for name, x in logits.items()}
    for name, score in scores.items():
        print(f"{name:>14}: {score:.1%} of {len(labels)} held-out digits")
    difference = np.abs(logits["converted"] - logits["fake-quantized"]).max()
    print(f"Converting changed a logit by at most {difference:.1e}")
    return scores, difference


if __name__ == "__main__":
    main()
