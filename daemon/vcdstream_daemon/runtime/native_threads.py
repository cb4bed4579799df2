"""Limits the thread pools of OpenCV and BLAS in the command line's own processes."""

import os
import sys

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


def limit_native_threads() -> None:
    """Use one thread in this process and its children, without importing either library.

    Sources and files are processed in parallel, which scales better than threads on small arrays.
    """
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"))
    if "numpy" in sys.modules:  # A loaded library has already read its variable.
        from threadpoolctl import threadpool_limits

        threadpool_limits(1)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(1)
