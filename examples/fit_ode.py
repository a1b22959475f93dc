"""Recover the rates of a predator and prey model, by gradients through an adaptive ODE solver.

How many steps the solver takes, and which of them it rejects, depends on the rates. The solver,
its gradient and the optimizer's update are one native function.
"""

import time

import numpy as np

import sorus

TRUE_RATES = np.array([1.5, 1.0, 3.0, 1.0])
START = np.array([1.0, 1.0])
TIMES = np.linspace(0.25, 4.0, 16)


def slope(y, rates):
    prey, predators = y
    growth, predation, death, feeding = rates
    return np.array([prey * (growth - predation * predators), predators * (feeding * prey - death)])


def bogacki_shampine(y, h, rates):
    """A third-order step, and an estimate of its error."""
    k1 = slope(y, rates)
    k2 = slope(y + h / 2 * k1, rates)
    k3 = slope(y + 3 * h / 4 * k2, rates)
    following = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
    k4 = slope(following, rates)
    return following, np.abs(h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8)).max()


def solve(rates, tolerance=1e-6):
    """The populations at each of the TIMES."""
    path = np.empty((len(TIMES), 2))
    t, h, y = 0.0, 0.1, START
    for i, goal in enumerate(TIMES):
        while t < goal:
            size = min(h, goal - t)
            following, error = bogacki_shampine(y, size, rates)
            if error <= tolerance:
                t, y = t + size, following
            # The step size is the solver's choice, and no part of the model.
            room = tolerance / (sorus.stop_gradient(error) + 1e-300)
            h = size * min(5.0, max(0.2, 0.9 * room ** (1 / 3)))
        path[i] = y
    return path


def loss(rates, observed):
    return np.mean((solve(rates) - observed) ** 2)


@sorus.jit
def fit(rates, observed, steps):
    """Adam, on `rates` in place."""
    mean, square, value = np.zeros(4), np.zeros(4), np.inf
    for step in range(1, steps + 1):
        value, gradient = sorus.value_and_grad(loss)(rates, observed)
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        rates -= 0.02 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return value


def main():
    observed, rates = solve(TRUE_RATES), np.array([1.2, 0.8, 2.5, 1.2])
    start = time.perf_counter()
    fit(rates.copy(), observed, 1)
    print(f"Compiled in {time.perf_counter() - start:.2f} s.")
    start = time.perf_counter()
    value = fit(rates, observed, 2000)
    print(f"2000 solves with their gradients took {time.perf_counter() - start:.2f} s.")
    print(f"Loss {value:.1e}, rates {rates.round(3)}, true rates {TRUE_RATES}.")
    return rates


if __name__ == "__main__":
    main()
