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


def fit(table, seed):
    """Return the learned term as a function."""
    dde.config.set_random_seed(seed)
    rng, real = np.random.default_rng(seed), dde.config.real(np)
    shapes = list(itertools.pairwise([1, *WIDTHS, 1]))
    matrices = [dde.Variable(rng.normal(0, (2 / sum(s)) ** 0.5, s).astype(real)) for s in shapes]
    biases = [dde.Variable(np.zeros(s[1], real)) for s in shapes]

    def term(n):
        x = n
        for matrix, bias in zip(matrices[:-1], biases[:-1], strict=True):
            x = backend.tanh(x @ matrix + bias)
        return n * (x @ matrices[-1] + biases[-1])

    def equations(t, y):
        n, c = y[:, :1], y[:, 1:]
        dn, dc = (dde.grad.jacobian(y, t, i=i) for i in range(2))
        return [dn - n * (1 - n) + c * term(n), dc + n * c]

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
    model.compile("adam", lr=1e-3, external_trainable_variables=matrices + biases, verbose=0)
    model.train(iterations=ADAM_STEPS, verbose=0)
    model.compile("L-BFGS", external_trainable_variables=matrices + biases, verbose=0)
    model.train(verbose=0)
    return lambda n: backend.to_numpy(term(backend.as_tensor(n[:, None].astype(real))))[:, 0]
