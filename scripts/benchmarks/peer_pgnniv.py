"""The PGNNIV paper's recipe in a plain `tf.function`, with nothing of ours."""

import keras
import numpy as np
import tensorflow as tf

EPOCHS, NODES = 1_000, 51


def fit(table, epochs=EPOCHS, jit_compile=False):
    """Return functions for go and grow. One step is forward Euler, in float32 on the unit grid."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)

    def network():
        hidden = [keras.layers.Dense(8, "tanh") for _ in range(2)]
        return keras.Sequential([keras.Input((1,)), *hidden, keras.layers.Dense(1)])

    go, grow = network(), network()
    weights = go.trainable_variables + grow.trainable_variables
    optimizer = keras.optimizers.Adam(1e-3, beta_1=0.8, beta_2=0.8)
    volume = np.r_[0.5, np.ones(NODES - 2), 0.5].astype("float32")
    dt = float(np.diff(table["time"].unique())[0])

    # Oxygen's own equation has no weights, so its error is left out of the loss.
    @tf.function(jit_compile=jit_compile)
    def step(c, o, after):
        with tf.GradientTape() as tape:
            moves, grows = (tf.reshape(f(tf.reshape(o, [-1, 1])), o.shape) for f in (go, grow))
            moving = moves * c
            drift = (moving[:, 1:] + moving[:, :-1]) / 2 * (o[:, 1:] - o[:, :-1])
            flux = tf.pad(c[:, 1:] - c[:, :-1] - drift, [[0, 0], [1, 1]])
            rate = (flux[:, 1:] - flux[:, :-1]) / volume + 0.5 * grows * c * (1 - c / 10)
            loss = tf.reduce_mean(tf.square((c - after) / dt + rate))
        optimizer.apply(tape.gradient(loss, weights), weights)

    batches = []
    for _, rows in table.groupby("experiment"):
        c, o = (rows[name].to_numpy("float32").reshape(-1, NODES) for name in "co")
        own = rng.permutation(len(c) - 1)[: round(0.8 * (len(c) - 1))]
        batches.append([tf.constant(part) for part in (c[own], o[own], c[own + 1])])
    for _ in range(epochs):
        for index in rng.permutation(len(batches)):
            step(*batches[index])
    return {
        name: lambda o, f=f: f(o[:, None]).numpy()[:, 0] for name, f in (("go", go), ("grow", grow))
    }
