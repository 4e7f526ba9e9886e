"""
A new instrument
================

A second laboratory measures the ten mean features of the breast cancer data (Wolberg, Street and
Mangasarian, 1995), and its instrument reads 25% too high.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import kta

data = load_breast_cancer(as_frame=True)
X, y = data.data.iloc[:, :10], data.target_names[data.target]
Xs, Xt, ys, yt = train_test_split(X, y, test_size=0.5, random_state=0)
Xt = 1.25 * Xt
report = kta.diagnose(Xs, ys, Xt)
print(report)
kta.plot.diagnosis(report)

# %%
# The target labels serve only to score the models. The plot colors the target by its predictions.
forest = RandomForestClassifier(random_state=0).fit(Xs, ys)
model = kta.AutoAdapter().adapt(Xs, ys, Xt)
print(f"Forest: {forest.score(Xt, yt):.0%}. AutoAdapter: {model.score(Xt, yt):.0%}.")
print(model.summary())
kta.plot.domains(Xs, ys, Xt, y_target=model.predict(Xt))
