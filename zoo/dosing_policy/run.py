"""Train a network that picks a dose from a tumour's size, through a frozen fitted model."""

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid import zoo

# The drug kills in proportion to its amount A, which is cleared at a known rate.
model = zoo.UDE(
    {"N": "(r - kill*A)*N", "A": "-A"},
    parameters={"r": {"guess": 0.1, "min": 0}, "kill": {"guess": 1, "min": 0}},
    initial={"A": 0},
)
DAYS = np.arange(8.0)


def true_size(first, dose, day):
    return first * np.exp(0.2 * day - 0.5 * dose * (1 - np.exp(-day)))


arms = {
    dose: pd.DataFrame({"time": DAYS, "N": true_size(1, dose, DAYS), "amount": dose * (DAYS == 0)})
    for dose in (0, 4)
}
model.fit(pd.concat(arms, names=["experiment"]).reset_index(0).assign(into="A"), verbose=0)
model.trainable = False

policy = keras.Sequential(
    [
        keras.Input((1,), dtype="float64"),
        keras.layers.Dense(1, "softplus", kernel_initializer="ones", dtype="float64"),
    ]
)
sizes, optimizer = np.geomspace(0.5, 4, 16)[:, None], keras.optimizers.Adam(0.1)


@tf.function
def step():
    """Each patient has two rows: the first size with the dose, and day 7."""
    with tf.GradientTape() as tape:
        doses = policy(np.log(sizes))
        table = {
            "experiment": tf.as_string(np.repeat(range(len(sizes)), 2)),
            "time": tf.constant(np.tile([0.0, 7.0], len(sizes))),
            "N": tf.constant(np.hstack([sizes, np.nan * sizes]).ravel()),
            "amount": tf.reshape(tf.concat([doses, 0 * doses], axis=1), [-1]),
            "into": tf.fill([2 * len(sizes)], "A"),
        }
        # Aim for a size of 0.5 after a week.
        loss = tf.reduce_mean(tf.square(tf.math.log(model(table)[1::2] / 0.5)))
    optimizer.apply(tape.gradient(loss, policy.trainable_weights), policy.trainable_weights)


for _ in range(300):
    step()
dose = float(policy(np.log([[2.0]]))[0, 0])
print(
    f"For a size of 2 the policy gives {dose:.2f}, which truly leaves {true_size(2, dose, 7):.3f}"
)
assert abs(true_size(2, dose, 7) - 0.5) < 0.02
