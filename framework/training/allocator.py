"""Tunes the C allocator for a learner, which frees and asks for the same large blocks at every step."""

import ctypes

# glibc's numbers for the options, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Keep freed activations in the heap. Given back to the system, each page would be faulted in anew."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that every glibc accepts
    libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def share_one_heap() -> None:
    """Make new threads share one malloc arena. That saves memory, but busy threads queue for it."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
