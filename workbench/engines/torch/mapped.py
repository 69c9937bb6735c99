"""Takes a checkpoint's pages out of memory once its weights have been packed."""

import ctypes
import mmap
import sys
from collections.abc import Iterable

import psutil
from torch import Tensor


class MappedWeights:
    """Those of some weights that are still their file's bytes. Nothing may write to them later."""

    def __init__(self, weights: Iterable[Tensor] = ()) -> None:
        # Each mapping's start and size, with a weight that keeps it from being unmapped.
        self._mappings: list[tuple[int, int, Tensor]] = []
        on_cpu = [weight for weight in weights if weight.is_cpu]
        if sys.platform != "linux" or not on_cpu:
            return
        for mapping in psutil.Process().memory_maps(grouped=False):
            # A page that was written to is anonymous, or swapped out, and has no copy in the file.
            if not mapping.path.startswith("/") or mapping.anonymous or mapping.swap:
                continue
            start, stop = (int(address, 16) for address in mapping.addr.split("-"))
            inside = next((each for each in on_cpu if start <= each.data_ptr() < stop), None)
            if inside is not None:
                self._mappings.append((start, stop - start, inside))

    def release(self) -> None:
        """The weights stay readable: the system fetches a page again when it is touched."""
        for start, size_bytes, _ in self._mappings:
            madvise = ctypes.CDLL(None).madvise
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(size_bytes), mmap.MADV_DONTNEED)
