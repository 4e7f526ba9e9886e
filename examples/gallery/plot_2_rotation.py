"""
Three methods on a rotation
===========================

The target (crosses) is the source (dots), rotated by 40 degrees. ``SVM`` does not adapt.
"""

import matplotlib.pyplot as plt

import kta

Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(40)
_, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for ax, model in zip(axes, [kta.SVM(), kta.DASF(), kta.MLRCV()], strict=True):
    kta.plot.decision_boundary(model.adapt(Xs, ys, Xt), Xs, ys, Xt, ax=ax)
    ax.set_title(f"{type(model).__name__}: {model.score(Xt, yt):.0%} on the target")

# %%
# ``MLRCV`` maps the target back onto the source.
kta.plot.before_after(model, Xs, ys, Xt)
