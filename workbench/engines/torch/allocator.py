"""Keeps freed logits from piling up in glibc's heap."""

import ctypes
import platform

# From malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def map_large_blocks() -> None:
    """Have blocks of 4 MiB or more go straight back to the system when they are freed.

    glibc would put blocks of up to 32 MiB on its heap. There, small results that outlive a block
    of logits split its space, so each prompt could strand another block.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        # Setting one threshold freezes the other at 128 KiB, which would trim after every layer.
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
