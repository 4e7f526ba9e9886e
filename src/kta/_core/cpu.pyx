"""The active instruction set, and the OpenMP thread count."""

import os

from kta._core.fork_detection import may_have_inherited_threads

from libc.math cimport INFINITY


cdef extern from "primitives.h" nogil:
    const kta_primitives* kta_get_primitives(int level)

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define KTA_HAS_OPENMP 1
    #else
    #define omp_get_max_threads() 1
    #define omp_set_num_threads(count) ((void)(count))
    #define KTA_HAS_OPENMP 0
    #endif

    /* LLVM's runtime would reset itself in a child, but scikit-learn sets KMP_INIT_AT_FORK=FALSE,
       and its soft pause keeps the pool. */
    #if !defined(_OPENMP)
    #define kta_release_thread_pool() 1
    #elif __GNUC__ >= 9 && !defined(__clang__)
    #define kta_release_thread_pool() (omp_pause_resource_all(omp_pause_soft) == 0)
    #else
    #define kta_release_thread_pool() 0
    #endif
    """
    bint kta_release_thread_pool()
    int omp_get_max_threads()
    void omp_set_num_threads(int count)
    bint KTA_HAS_OPENMP

HAS_OPENMP = KTA_HAS_OPENMP
_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")

cdef double MIN_THREAD_OPERATIONS = 2e6  # fewer multiply-adds take less time than a thread's wakeup

cdef int active_level = 0
cdef const kta_primitives* active_primitives = kta_get_primitives(0)

# OpenMP's thread pool does not survive a fork, and a child that uses it deadlocks.
cdef bint has_stale_pool = HAS_OPENMP and may_have_inherited_threads()
cdef bint is_pool_released = False

cdef int concurrent_task_count = 1  # the Python threads among which the core's threads are divided


cdef const kta_primitives* get_primitives() noexcept nogil:
    return active_primitives


cdef int choose_thread_count(double operation_count) noexcept nogil:
    """The thread count for a job of `operation_count` multiply-adds."""
    if has_stale_pool:
        return 1
    cdef int max_count = omp_get_max_threads() // max(1, concurrent_task_count)
    return <int>max(1, min(operation_count / MIN_THREAD_OPERATIONS, max_count))


def get_thread_count(double operation_count=INFINITY):
    """The thread count for `operation_count` multiply-adds, called from this Python thread."""
    return choose_thread_count(operation_count)


def get_thread_limit():
    """OpenMP's limit, which each Python thread has separately."""
    return omp_get_max_threads()


def set_thread_limit(int count):
    omp_set_num_threads(count)


def add_concurrent_tasks(int count):
    """Divide the core's threads among `count` more Python threads, or fewer if negative."""
    global concurrent_task_count
    concurrent_task_count += count


def list_instruction_sets():
    """The instruction sets that this CPU supports, slowest first."""
    return [name for level, name in enumerate(_INSTRUCTION_SETS) if kta_get_primitives(level)]


def get_instruction_set():
    return _INSTRUCTION_SETS[active_level]


def set_instruction_set(name):
    global active_level, active_primitives
    supported = list_instruction_sets()
    if name not in supported:
        raise ValueError(f"KTA_ISA is {name!r}, but this CPU supports only {supported}.")
    active_level = _INSTRUCTION_SETS.index(name)
    active_primitives = kta_get_primitives(active_level)


def _release_pool():
    """Join the forking thread's OpenMP workers, so that parent and child each start new ones."""
    global is_pool_released
    is_pool_released = not has_stale_pool and kta_release_thread_pool()


def _reset_parent():
    global is_pool_released
    is_pool_released = False


def _reset_child():
    global has_stale_pool, is_pool_released, concurrent_task_count
    has_stale_pool, is_pool_released, concurrent_task_count = not is_pool_released, False, 1


set_instruction_set(os.environ.get("KTA_ISA") or list_instruction_sets().pop())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_release_pool, after_in_parent=_reset_parent, after_in_child=_reset_child
    )
