from libc.stdlib cimport qsort


cdef struct RankedItem:
    double key
    Py_ssize_t index


cdef inline int compare_items(const void* first, const void* second) noexcept nogil:
    cdef RankedItem a = (<const RankedItem*>first)[0], b = (<const RankedItem*>second)[0]
    if a.key != b.key:
        return -1 if a.key < b.key else 1
    return (a.index > b.index) - (a.index < b.index)


cdef inline void sort_items(RankedItem* items, Py_ssize_t count) noexcept nogil:
    """Sort by increasing key, and then by increasing index."""
    qsort(items, count, sizeof(RankedItem), compare_items)


cdef inline void select_rank(
    RankedItem* items, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t rank
) noexcept nogil:
    """Partition ``items[start:stop]`` by increasing key around index `rank` (quickselect)."""
    cdef Py_ssize_t low = start, high = stop - 1, i, j
    cdef double pivot
    while low < high:
        pivot, i, j = items[rank].key, low, high
        while i <= j:
            while items[i].key < pivot:
                i += 1
            while pivot < items[j].key:
                j -= 1
            if i <= j:
                items[i], items[j] = items[j], items[i]
                i, j = i + 1, j - 1
        if j < rank:
            low = i
        if rank < i:
            high = j


cdef inline void select_spaced_ranks(
    RankedItem* items, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last,
    double spacing,
) noexcept nogil:
    """`select_rank` for each rank ``int(i * spacing)`` with ``first <= i < last``; spacing >= 1."""
    cdef Py_ssize_t middle = (first + last) // 2, rank = <Py_ssize_t>(middle * spacing)
    if first < last:
        select_rank(items, start, stop, rank)
        select_spaced_ranks(items, start, rank, first, middle, spacing)
        select_spaced_ranks(items, rank + 1, stop, middle + 1, last, spacing)
