"""Train a small convolutional network on scikit-learn's 8 x 8 handwritten digits.

Each step is one native call: the forward pass, the gradient and the optimizer's update.
"""

import numpy as np
from rich.progress import Progress
from sklearn.datasets import load_digits

import sorus
from sorus import nn, optim

EPOCHS, BATCH, HELD_OUT = 12, 32, 453


def network():
    def block(channels, filters):
        convolution = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(filters), nn.ReLU())

    head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 4 * 4, 10))
    return nn.Sequential(block(1, 16), block(16, 32), head)


def loss(model, images, labels):
    return nn.cross_entropy(model(images), labels, label_smoothing=0.1)


@sorus.jit
def step(model, optimizer, images, labels):
    value, gradient = sorus.value_and_grad(loss)(model, images, labels)
    optimizer.step(model, gradient)
    return value


@sorus.jit
def accuracy(model, images, labels):
    return np.mean(model(images).argmax(axis=1) == labels)


def digits(rng):
    """Images and labels to train on, and others that are held out."""
    data = load_digits()
    images, labels = (data.images[:, None] / 16).astype(np.float32), data.target
    held_out, training = np.split(rng.permutation(len(labels)), [HELD_OUT])
    return (images[training], labels[training]), (images[held_out], labels[held_out])


def fit(model, images, labels, rng, epochs=EPOCHS, lr=0.005):
    steps = epochs * len(labels) // BATCH
    optimizer = optim.AdamW(model.train(), lr=lr, schedule=optim.cosine_schedule(steps))
    with Progress() as progress:
        bar = progress.add_task("compiling", total=steps)
        for epoch in range(1, epochs + 1):
            for rows in rng.permutation(len(labels)).reshape(-1, BATCH):
                value = step(model, optimizer, images[rows], labels[rows])
                progress.update(bar, advance=1, description=f"epoch {epoch:2}  loss {value:.3f}")
    return model.eval()


def main(seed=0):
    rng = sorus.random.Generator(seed)
    training, held_out = digits(rng)
    nn.manual_seed(seed)
    score = accuracy(fit(network(), *training, rng), *held_out)
    print(f"Accuracy on {HELD_OUT} held-out digits: {score:.1%}")
    return score


if __name__ == "__main__":
    main()
