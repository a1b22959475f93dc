"""Train a gated recurrent network to add the two marked numbers of a sequence.

The recurrence is a plain `for` loop, and becomes a native loop, forward and backward.
"""

import time

import numpy as np

import sorus

HIDDEN, LENGTH, BATCH, STEPS = 32, 30, 32, 1500


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def predict(p, sequence):
    h = np.zeros((sequence.shape[1], HIDDEN), np.float32)
    for x in sequence:
        gate = sigmoid(x @ p["gate_x"] + h @ p["gate_h"] + p["gate_bias"])
        h = h + gate * (np.tanh(x @ p["new_x"] + h @ p["new_h"]) - h)
    return h @ p["out"]


def loss(p, sequence, target):
    return np.mean((predict(p, sequence) - target) ** 2)


@sorus.jit
def step(p, squares, sequence, target, rate):
    """RMSprop, on the caller's arrays."""
    value, gradient = sorus.value_and_grad(loss)(p, sequence, target)
    for name, g in gradient.items():
        squares[name] += 0.01 * (g * g - squares[name])
        p[name] -= rate * g / (np.sqrt(squares[name]) + 1e-6)
    return value


def batch(random, size):
    """Each step has a number and a mark."""
    numbers, marks = random.random((LENGTH, size)), np.zeros((LENGTH, size))
    for half in range(2):
        marks[random.integers(LENGTH // 2, size=size) + half * (LENGTH // 2), np.arange(size)] = 1
    return np.stack([numbers, marks], -1).astype(np.float32), (numbers * marks).sum(0, np.float32)


def main():
    random = np.random.default_rng(0)
    shapes = {"gate_x": (2, HIDDEN), "new_x": (2, HIDDEN), "out": (HIDDEN,)}
    shapes |= {"gate_h": (HIDDEN, HIDDEN), "new_h": (HIDDEN, HIDDEN)}
    p = {k: random.normal(0, s[0] ** -0.5, s).astype(np.float32) for k, s in shapes.items()}
    p["gate_bias"] = np.full(HIDDEN, -2, np.float32)
    squares = {name: np.zeros_like(x) for name, x in p.items()}
    print(f"A recurrent network learns to add two marked numbers out of {LENGTH}.")
    start = time.perf_counter()
    for done in range(STEPS):
        value = step(p, squares, *batch(random, BATCH), 0.005 * (1 - done / STEPS))
        if done % 300 == 0:
            print(f"step {done:4}  loss {value:.4f}  {time.perf_counter() - start:5.2f} s")
    # The same function, with no compiler.
    error = loss(p, *batch(random, 1000))
    print(f"Mean squared error on new sequences: {error:.4f}. Always guessing 1 gives 0.1667.")
    return error


if __name__ == "__main__":
    main()
