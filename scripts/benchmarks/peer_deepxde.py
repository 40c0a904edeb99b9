"""The drug-action fit with DeepXDE and the paper's recipe: 8 x 20 tanh, 5,000 Adam steps, L-BFGS.

Set DDE_BACKEND before importing this. The paper trains a third network for C first; here one
surrogate gives N and C, which saves the peer that time. It also gets the known zero, G(0) = 0.
"""

import itertools

import deepxde as dde
import numpy as np
from deepxde import backend

WIDTHS = [20] * 8
ADAM_STEPS, COLLOCATION_POINTS = 5000, 100


def configure(option):
    """Apply an option such as `jax-float32-forward`: the backend, precision and differentiation."""
    _, precision, *forward = option.split("-")
    dde.config.set_default_float(precision)
    dde.config.set_default_autodiff(*forward or ["reverse"])


def term(n, weights):
    x = n
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = backend.tanh(x @ matrix + bias)
    return n * (x @ weights[-2] + weights[-1])


def after_adam(table, seed, steps=ADAM_STEPS):
    """Return the model and the weights of its term."""
    dde.config.set_random_seed(seed)
    rng, real = np.random.default_rng(seed), dde.config.real(np)
    weights = [
        dde.Variable(array.astype(real))
        for shape in itertools.pairwise([1, *WIDTHS, 1])
        for array in (rng.normal(0, (2 / sum(shape)) ** 0.5, shape), np.zeros(shape[1]))
    ]

    # In JAX and in forward mode, DeepXDE pairs each tensor with the function that gives it.
    def value(tensor):
        return tensor[0] if isinstance(tensor, tuple) else tensor

    def residuals(t, y, unknowns=weights):
        n, c = value(y)[:, :1], value(y)[:, 1:]
        dn, dc = (value(dde.grad.jacobian(y, t, i=i, j=0)) for i in range(2))
        return [dn - n * (1 - n) + c * term(n, unknowns), dc + n * c]

    equations = residuals if backend.backend_name == "jax" else lambda t, y: residuals(t, y)
    times = table[["time"]].to_numpy()
    begin, end = float(times.min()), float(times.max())
    readings = [
        dde.icbc.PointSetBC(times, table[[name]].to_numpy(), component=i)
        for i, name in enumerate("NC")
    ]
    domain = dde.geometry.TimeDomain(begin, end)
    surrogate = dde.nn.FNN([1, *WIDTHS, 2], "tanh", "Glorot normal")
    surrogate.apply_feature_transform(lambda t: (t - begin) / (end - begin))
    model = dde.Model(dde.data.PDE(domain, equations, readings, COLLOCATION_POINTS), surrogate)
    model.compile("adam", lr=1e-3, external_trainable_variables=weights, verbose=0)
    model.train(iterations=steps, verbose=0)
    return model, weights


def fit(table, seed):
    """Return the learned term as a function."""
    model, weights = after_adam(table, seed)
    model.compile("L-BFGS", external_trainable_variables=weights, verbose=0)
    model.train(verbose=0)
    real = dde.config.real(np)
    return lambda n: backend.to_numpy(term(backend.as_tensor(n[:, None].astype(real)), weights))[
        :, 0
    ]
