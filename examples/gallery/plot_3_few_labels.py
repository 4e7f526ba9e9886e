"""
How many labels are enough?
===========================

The target holds mirror images of scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998).
A mirrored 2 looks like a 5, and unlabeled data cannot reveal that.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import kta

X, y = load_digits(n_class=6, return_X_y=True)
Xs, Xt, ys, yt = train_test_split(X, y, test_size=0.5, random_state=0)
Xt = np.flip(Xt.reshape(-1, 8, 8), axis=2).reshape(-1, 64)

_, axes = plt.subplots(2, 6, figsize=(6, 2), subplot_kw={"xticks": [], "yticks": []})
domains = [("source", Xs, ys), ("target", Xt, yt)]
for row, (name, images, digits) in zip(axes, domains, strict=True):
    row[0].set_ylabel(name)
    for digit, ax in enumerate(row):
        ax.imshow(images[digits == digit].mean(axis=0).reshape(8, 8), cmap="gray_r")

# %%
# Without labels, the model confuses those classes, and overestimates its own accuracy. Thirty
# labels repair most of the errors, although the estimate can still miss. The other rows serve as
# the test set.
for label_count in (0, 30):
    y_target = np.where(np.arange(len(yt)) < label_count, yt, np.nan)
    model = kta.AutoAdapter().adapt(Xs, ys, Xt, y_target=y_target)
    estimate, low, high = model.estimate_score(Xt[30:])
    print(
        f"{label_count} labels: accuracy {model.score(Xt[30:], yt[30:]):.0%}, "
        f"estimated as {estimate:.0%} ({low:.0%} to {high:.0%})"
    )

# %%
# The learning curve repeats the fit with random subsets of the labels. Once it flattens, more
# labels gain little.
kta.plot.learning_curve(kta.AutoAdapter(), Xs, ys, Xt, yt)
# sphinx_gallery_thumbnail_number = 2
