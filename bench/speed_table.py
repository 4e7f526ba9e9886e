"""Writes the range of each function's stored speedups to docs/performance.md.

Every benchmark run stores its speedups, in place of the earlier ones of the same jobs.
"""

from pathlib import Path

import pandas as pd
from reporting import format_range, format_ratio, write_frame

from kta._core.cpu import get_instruction_set

SPEEDUPS_PATH = Path("build/speedups.csv")
KEY_COLUMNS = ["instruction_set", "job", "peer"]
INSTRUCTION_SET_TITLES = {"avx512": "AVX-512", "avx2": "AVX2"}
# The function, the peer, and patterns for their jobs and contender names in the benchmarks.
ROWS = [
    ("Auto estimators", "The reference", "Auto adapt and predict", "the reference"),
    ("`diagnose`", "Evidently", "`diagnose`", "Evidently"),
    ("`diagnose`", "A domain classifier", "`diagnose`", "one boosted"),
    ("`TableEncoder`", "`ColumnTransformer`", "`TableEncoder`", "ColumnTransformer"),
    ("`SVM.fit`", "`SVC`", "`SVM.fit`", "libsvm"),
    ("`SVM.fit`", "intelex", "`SVM.fit`", "intelex"),
    ("`SVM.predict`", "intelex", "`SVM.predict`", "intelex"),
    ("`SVMMMD`", "NumPy, `SVC`", r"`SVMMMD.*adapt`", "NumPy and libsvm"),
    ("`gram`", "`rbf_kernel`", "`gram`", "scikit-learn"),
    ("`gram`, wide", "`X @ Y.T`", "`gram`", "the matrix product"),
    ("`mmd2`, `mmd_test`", "NumPy", "`mmd", ".*NumPy"),
    ("`KernelPCA`", "scikit-learn", "`KernelPCA`", "scikit-learn"),
    ("`SFClassifier`", "HiGHS", "`SFClassifier`", "dense HiGHS"),
    ("`SinkhornOT`", "POT", "`SinkhornOT`", "POT"),
    *(
        (f"`{name}`", "skada", f"`{name}`", "skada")
        for name in [
            *("CORAL", "DASVM", "DiscriminativeWeights", "KLIEP", "KMM", "LinearOT"),
            *("SubspaceAlignment", "TCA"),
        ]
    ),
]


def store_speedups(records):
    """Each record is a job, a peer, and the peer's time over kta's."""
    speedups = pd.DataFrame(records, columns=["job", "peer", "speedup"])
    speedups["instruction_set"] = get_instruction_set()
    if SPEEDUPS_PATH.exists():
        speedups = pd.concat([pd.read_csv(SPEEDUPS_PATH), speedups])
    SPEEDUPS_PATH.parent.mkdir(exist_ok=True)
    speedups.drop_duplicates(KEY_COLUMNS, keep="last").to_csv(SPEEDUPS_PATH, index=False)


def main():
    speedups, rows = pd.read_csv(SPEEDUPS_PATH), []
    for function, peer, job_pattern, peer_pattern in ROWS:
        selected = speedups[speedups.job.str.match(job_pattern)]
        selected = selected[selected.peer.str.match(peer_pattern)]
        ranges = {
            title: format_range(selected.speedup[selected.instruction_set == name], format_ratio)
            for name, title in INSTRUCTION_SET_TITLES.items()
        }
        if any(ranges.values()):
            rows.append({"kta": function, "Peer": peer, **ranges})
    write_frame("performance", "peers", pd.DataFrame(rows).set_index("kta"), "kta")


if __name__ == "__main__":
    main()
