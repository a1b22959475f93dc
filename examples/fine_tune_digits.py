"""Export the digits network so that fine_tune_digits.c can go on training it, with no Python.

    python examples/fine_tune_digits.py out
    cc -Iout examples/fine_tune_digits.c out/digits.o -lpthread -lm -o fine_tune
    ./fine_tune out/digits.weights out/samples.bin out/state.safetensors

The device's sensor is mounted sideways, so the network that it is shipped with does badly there.
"""

import sys
from pathlib import Path

import numpy as np
import train_digits

import sorus
from sorus import nn, optim

#: `struct sample` in the C program.
SAMPLE = np.dtype([("label", "<i8"), ("image", "<f4", (1, 8, 8))])


def step(features, head, optimizer, images, labels):
    value, gradient = sorus.value_and_grad(train_digits.loss)(head, features(images), labels)
    optimizer.step(head, gradient)
    return value


def evaluate(features, head, images, labels):
    correct = head.eval()(features(images)).argmax(axis=1) == labels
    head.train()
    return np.mean(correct)


def for_the_device(model):
    """The first block is frozen: no entry point changes it, so it becomes packed constants."""
    features, head = model[0].eval(), model[1:].train()
    return features, head, optim.AdamW(head, accumulate=2)


def samples(images, labels):
    return np.array(list(zip(labels, images.swapaxes(2, 3), strict=True)), SAMPLE)


def export(features, head, optimizer, folder, target=None):
    batch = np.zeros((16, 1, 8, 8), np.float32), np.zeros(16, np.int64)
    sorus.export(
        {"step": step, "evaluate": evaluate},
        {"step": (features, head, optimizer, *batch), "evaluate": (features, head, *batch)},
        folder,
        name="digits",
        target=target,
        dynamic_axes={"images": {0: "batch"}, "labels": {0: "batch"}},
    )


def main(folder, target=None):
    rng = sorus.random.Generator(0)
    training, on_device = train_digits.digits(rng)
    nn.manual_seed(0)
    model = train_digits.fit(train_digits.network(), *training, rng)
    export(*for_the_device(model), folder, target)
    samples(*on_device).tofile(Path(folder, "samples.bin"))


if __name__ == "__main__":
    main(*sys.argv[1:])
