"""Hands freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc reuses the gaps between torch's aligned blocks poorly, so a process would grow with every batch.

    Other C libraries lack the call, and nothing is done there.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
