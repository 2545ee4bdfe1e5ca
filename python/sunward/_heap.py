"""Whether glibc keeps freed memory. Mapping a large output anew takes longer than filling it."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # From malloc.h.
_LIBC = ctypes.CDLL(None)


def retain() -> None:
    _LIBC.mallopt(_MMAP_MAX, 0)
    _LIBC.mallopt(_TRIM_THRESHOLD, -1)


def release() -> None:
    """Leaves the thresholds at the most that glibc would raise them to by itself."""
    _LIBC.mallopt(_MMAP_MAX, 65536)
    _LIBC.mallopt(_MMAP_THRESHOLD, 32 << 20)
    _LIBC.mallopt(_TRIM_THRESHOLD, 64 << 20)
    trim()


def trim() -> None:
    _LIBC.malloc_trim(0)
