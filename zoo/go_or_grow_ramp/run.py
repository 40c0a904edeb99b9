"""A fixed formula fits only the law that it assumes."""

import numpy as np

from tfhybrid import zoo

losses = []
for law in ("ramp", "sigmoid"):
    table = zoo.go_or_grow.simulate(law, times=np.linspace(0, 2, 201))
    model = zoo.from_preset("go_or_grow_ramp", training="one_step")
    losses.append(model.fit(table, verbose=0).history["loss"][-1])
    print(f"{law}: theta = {model.estimates().loc['theta', 'value']:.3f}, loss {losses[-1]:.1e}")
assert losses[0] < 1e-3 * losses[1]
