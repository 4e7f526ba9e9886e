"""Kernel domain adaptation: learn from a labeled source domain, and predict on a target domain."""

from kta import _migrations, datasets, selection, theory  # noqa: F401 (registers the migrations)
from kta._utils.config import show_config
from kta.alignment import (
    KPCATL,
    KPCATLLT,
    MLRCV,
    RTPCA,
    AxisSearch,
    KernelPCA,
    KPCAlin,
    SurrogateKernel,
    search_axes,
)
from kta.auto import AutoAdapter, AutoRegressor, Diagnosis, ScoreEstimate, diagnose
from kta.base import AdaptationPipeline, MultiTargetAdapter, make_pipeline, stack
from kta.kernels import gram
from kta.preprocessing import TableEncoder
from kta.similarity import DASF, SFClassifier
from kta.stats import MMDTest, mmd2, mmd_test
from kta.subspace import (
    CORAL,
    GFK,
    JDA,
    TCA,
    LandmarkAlignment,
    SubspaceAlignment,
    SubspaceDistributionAlignment,
)
from kta.supervised import FeatureAugmentation, TrAdaBoost
from kta.svm import ARSVM, DASVM, LMSVM, SVM, SVMMMD, TSVM
from kta.transport import LinearOT, SinkhornOT
from kta.weights import KLIEP, KMM, ULSIF, DiscriminativeWeights

# matplotlib is optional, and slow to import.
lazy from kta import plot  # noqa: F401

__version__ = "0.2.0"

__all__ = [
    "ARSVM",
    "CORAL",
    "DASF",
    "DASVM",
    "GFK",
    "JDA",
    "KLIEP",
    "KMM",
    "KPCATL",
    "KPCATLLT",
    "LMSVM",
    "MLRCV",
    "RTPCA",
    "SVM",
    "SVMMMD",
    "TCA",
    "TSVM",
    "ULSIF",
    "AdaptationPipeline",
    "AutoAdapter",
    "AutoRegressor",
    "AxisSearch",
    "Diagnosis",
    "DiscriminativeWeights",
    "FeatureAugmentation",
    "KPCAlin",
    "KernelPCA",
    "LandmarkAlignment",
    "LinearOT",
    "MMDTest",
    "MultiTargetAdapter",
    "SFClassifier",
    "ScoreEstimate",
    "SinkhornOT",
    "SubspaceAlignment",
    "SubspaceDistributionAlignment",
    "SurrogateKernel",
    "TableEncoder",
    "TrAdaBoost",
    "datasets",
    "diagnose",
    "gram",
    "make_pipeline",
    "mmd2",
    "mmd_test",
    "search_axes",
    "selection",
    "show_config",
    "stack",
    "theory",
]
