"""The accuracy of AutoAdapter by target label count, and with named sources."""

import numpy as np
import pandas as pd
import tasks
from auto_scoring import SUITES, fit_with_labels, parse_arguments, print_family_means
from reporting import print_frame

import kta

CURVE_LABEL_COUNTS = (0, 5, 10, 30, 100)
MAX_DOMAIN_SAMPLES = 300


def report_learning_curve(seeds):
    """On each family's first task, scored on the samples that no count labels."""
    records, start = [], max(CURVE_LABEL_COUNTS)
    for name in ("tables", "vectors"):
        for task in (t for seed in seeds for t in tasks.select_first_tasks(SUITES[name](seed))):
            scores = {
                count: 100 * fit_with_labels(task, count).score(task.Xt[start:], task.yt[start:])
                for count in CURVE_LABEL_COUNTS
            }
            records.append({"suite": name, **scores})
    print_frame(
        "Accuracy by label count", pd.DataFrame(records).groupby("suite").mean().round(1), "Suite"
    )


def report_sources(seeds):
    """Each domain in turn is the target, and the others are the sources."""
    records = []
    for name in ("heart_disease", "gas_drift"):
        for seed in seeds:
            (X, y, domain), rng = tasks.load_dataset(name), np.random.default_rng(seed)
            parts = [rng.permutation(np.flatnonzero(domain == code)) for code in np.unique(domain)]
            rows = np.concatenate([part[:MAX_DOMAIN_SAMPLES] for part in parts])
            X, y, domain = tasks.standardize_features(X[rows]), y[rows], domain[rows]
            for is_source in domain != np.unique(domain)[:, None]:
                record, Xt, yt = {"family": name}, X[~is_source], y[~is_source]
                for key, names in [("pooled", None), ("named", domain[is_source])]:
                    model = kta.AutoAdapter().adapt(
                        X[is_source], y[is_source], Xt, source_domain=names
                    )
                    record[key] = 100 * model.score(Xt, yt)
                records.append(record)
    print_family_means("Several sources", records)


SECTIONS = {"curve": report_learning_curve, "sources": report_sources}


def main():
    arguments = parse_arguments(__doc__, SECTIONS)
    for name in arguments.sections:
        SECTIONS[name](arguments.seeds)


if __name__ == "__main__":
    main()
