"""The CMCT paper's network in two other tools, each at the best setting that a search found.

Both return the seconds spent in training, and the error that `judge` gives their log predictions.
"""

import time

import keras
import tensorflow as tf

TARGET, EPOCHS_PER_CHECK, MOST_EPOCHS = 0.01, 10, 1_000


def levenberg_marquardt(x, y, seed, judge):
    """Stop as soon as the target is met, which no user could know. Checking is not timed."""
    import tf_levenberg_marquardt as lm

    keras.utils.set_random_seed(seed)
    began, small = time.perf_counter(), keras.initializers.RandomNormal(0, 0.01)
    hidden = keras.layers.Dense(4 * x.shape[1], lambda y: tf.tanh(y / 4), kernel_initializer=small)
    network = keras.Sequential([keras.Input(x.shape[1:]), hidden, keras.layers.Dense(1)])
    model = lm.model.ModelWrapper(network)
    model.compile(optimizer=keras.optimizers.SGD(1.0), loss=lm.loss.MeanSquaredError())
    data = tf.data.Dataset.from_tensors((x.astype("float32"), y[:, None].astype("float32")))
    seconds = 0.0
    for _ in range(MOST_EPOCHS // EPOCHS_PER_CHECK):
        model.fit(data.repeat(EPOCHS_PER_CHECK), verbose=0)
        seconds += time.perf_counter() - began
        if (error := judge(network)) <= TARGET:
            break
        began = time.perf_counter()
    return seconds, error


def scikit_learn(x, y, seed, judge):
    from sklearn.neural_network import MLPRegressor

    options = {"solver": "lbfgs", "alpha": 3e-3, "tol": 0, "max_iter": 5_000, "random_state": seed}
    began = time.perf_counter()
    model = MLPRegressor(hidden_layer_sizes=[4 * x.shape[1]], activation="tanh", **options)
    model.fit(x / 8, y)
    return time.perf_counter() - began, judge(lambda x: model.predict(x / 8))
