"""Tells a test which kernels ran."""

import contextlib
from unittest import mock

from stadt.backends.native.kernel import Kernel


@contextlib.contextmanager
def kernels_run():
    """A list that, on leaving, has each kernel that was called and has machine code."""
    called, found, call = {}, [], Kernel.__call__
    with mock.patch.object(Kernel, "__call__", lambda kernel, *args: call(called.setdefault(kernel, kernel), *args)):
        yield found
    found += [kernel for kernel in called if kernel.variants]
