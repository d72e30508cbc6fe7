"""Arrays that a launch borrows from another stream, or from a library that may reuse them."""

from __future__ import annotations

import collections
import threading
from ctypes import byref, c_void_p

from . import _cuda
from ._arrays import View

_DISABLE_TIMING = 2

# By (device, stream), oldest first: an event after each launch, and the arrays that it reads.
_held: dict[tuple[int, int], collections.deque[tuple[c_void_p, list[View]]]] = {}
_lock = threading.Lock()


def _record(stream: int) -> c_void_p:
    event = c_void_p()
    _cuda.call("cuEventCreate", byref(event), _DISABLE_TIMING)
    _cuda.call("cuEventRecord", event, c_void_p(stream))
    return event


def _order(first: int, then: int) -> None:
    """Makes the later work of `then` wait for what `first` holds now. The host does not wait."""
    event = _record(first)
    _cuda.call("cuStreamWaitEvent", c_void_p(then), event, 0)
    _cuda.call("cuEventDestroy_v2", event)


def release_finished() -> None:
    """Lets go of the arrays whose launches have run."""
    finished = []  # dropped after the lock, since their finalizers may do anything
    with _lock:
        for (device, stream), launches in list(_held.items()):
            with _cuda.current(device):
                while launches and _cuda.is_done("cuEventQuery", launches[0][0]):
                    finished.append(launches.popleft())
                    _cuda.call("cuEventDestroy_v2", finished[-1][0])
            if not launches:
                del _held[device, stream]


class Loan:
    """The arrays of one call whose owners know nothing of its stream.

    A capture is left alone: its work does not run now, and a graph's owner keeps its arrays.
    """

    def __init__(self, device: int) -> None:
        self._device = device
        self._views: list[View] = []
        self._producers: dict[int, bool] = {}  # whether each stream must wait for the launch

    def add(self, view: View, stream: int, blocks_producer: bool) -> None:
        """Makes `stream` wait for the array's producer."""
        self._views.append(view)
        producer = view.stream
        if producer is None or producer == stream or view.device != self._device:
            return  # the library refuses arrays on two GPUs
        if producer not in self._producers:
            with _cuda.current(self._device):
                if _cuda.is_capturing(producer) or _cuda.is_capturing(stream):
                    return
                _order(producer, stream)
        self._producers[producer] = blocks_producer or self._producers.get(producer, False)

    def hold(self, stream: int) -> None:
        """After the launch: keeps the arrays until it has run, and a later call finds that out."""
        with _cuda.current(self._device):
            if _cuda.is_capturing(stream):
                return
            if not _cuda.is_done("cuStreamQuery", c_void_p(stream)):
                launch = _record(stream), self._views
                with _lock:
                    _held.setdefault((self._device, stream), collections.deque()).append(launch)
                for producer, blocked in self._producers.items():
                    if blocked:
                        _order(stream, producer)
        release_finished()
