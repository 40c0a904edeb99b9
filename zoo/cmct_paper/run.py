"""Predict all 32,768 combinations of 15 drugs from their singles and pairs."""

from tfhybrid import zoo
from tfhybrid.zoo.drug_combinations import simulate

model = zoo.from_preset("cmct_paper")
model.fit(simulate())
every = simulate(max_order=None)
worst = abs(model.predict(every)[:, 0] / every["viability"] - 1).max()
print(f"The worst of {len(every):,} combinations is off by {worst:.2%}.")
print(model.rank(top=3, max_drugs=4)[["combination", "viability"]])
assert worst < 0.01
