"""Running the independent steps of a fit concurrently."""

from collections.abc import Callable
from typing import Any

from kta._utils.threads import call_in_threads

# The cost of a step for each sample, in multiply-adds. A fit to a few hundred samples or fewer is
# mostly Python code, which threads would only slow down.
OPERATIONS_PER_SAMPLE = 10_000


def run_tasks(sample_count: int, *tasks: Callable[[], Any]) -> list[Any]:
    """The result of each task. They start in the given order, so the slowest should be first."""
    return call_in_threads(tasks, OPERATIONS_PER_SAMPLE * sample_count)
