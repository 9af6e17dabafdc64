"""Call functions in a process of the peers' environment, whose Python may be an older one.

Some peers have no build for the Python that adframe requires. A function there returns data and
calls. Each call becomes a `RemoteCall`, which is timed there, without the cost of messages.
"""

import functools
import importlib
import os
import pickle
import subprocess
import sys
import time
import types


def get_peer_python():
    if "ADFRAME_PEER_PYTHON" not in os.environ:
        sys.exit("Set ADFRAME_PEER_PYTHON to a Python with the `peers` group, or use nox.")
    return os.environ["ADFRAME_PEER_PYTHON"]


@functools.cache
def _start_process():
    command = [get_peer_python(), __file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _send_request(*request):
    process = _start_process()
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    return _ResponseUnpickler(process.stdout).load()


def call_in_peer_process(module, function, *arguments):
    """Return the result of a function. The calls that earlier results held become invalid."""
    return _send_request("call", module, function, arguments)


class RemoteCall:
    def __init__(self, index):
        self._index = index

    def time_once(self):
        return _send_request("time", self._index)


class _ResponseUnpickler(pickle.Unpickler):
    def persistent_load(self, index):
        return RemoteCall(index)


class _ResponsePickler(pickle.Pickler):
    def __init__(self, file, calls):
        super().__init__(file)
        self._calls = calls

    def persistent_id(self, value):
        is_lambda = isinstance(value, types.FunctionType) and value.__name__ == "<lambda>"
        if not (is_lambda or isinstance(value, functools.partial)):
            return None
        self._calls.append(value)
        return len(self._calls) - 1


def _serve_requests():
    responses, calls = os.fdopen(os.dup(1), "wb"), []
    os.dup2(2, 1)  # Libraries may print.
    while sys.stdin.buffer.peek(1):
        match pickle.load(sys.stdin.buffer):
            case "call", module, function, arguments:
                calls.clear()
                result = getattr(importlib.import_module(module), function)(*arguments)
            case "time", index:
                start = time.perf_counter()
                calls[index]()
                result = time.perf_counter() - start
        _ResponsePickler(responses, calls).dump(result)
        responses.flush()


if __name__ == "__main__":
    _serve_requests()
