"""Learn go and grow from dense frames, then predict cells under other walls."""

import numpy as np

from tfhybrid import zoo
from tfhybrid.zoo import go_or_grow

model = zoo.from_preset("go_or_grow")
model.fit(go_or_grow.simulate("sigmoid", times=np.linspace(0, 3, 301)), verbose=0)

oxygen = np.arange(6.0)
learned = model.term("go", oxygen).assign(o=oxygen, truth=go_or_grow.LAWS["sigmoid"](oxygen))
print(learned.round(4).to_string(index=False))

unseen = go_or_grow.simulate("sigmoid", go_or_grow.UNSEEN_WALLS, [0, 20])
error = np.abs(model.predict(unseen)[:, 0] - unseen["c"]).max()
print(f"Largest error of the cells at time 20: {error:.4f}")
assert error < 0.01
