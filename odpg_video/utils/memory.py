"""Recognition of allocation failures, which each library reports with its own exception type."""

import errno

_ALLOCATION_FAILURE_MESSAGES = (
    "out of memory",
    "allocate memory",
    "failed to allocate",  # OpenCV
    "bad_alloc",
    "failed to map segment",  # glibc's dynamic loader
    "cannot map zero-fill pages",
    "paging file is too small",  # the Windows loader
    "can't start new thread",  # no address space is left for its stack
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an exception that led to it, is a failed allocation."""
    if error is None:
        return False
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # PyTorch's, which this module must not import
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(message in str(error).lower() for message in _ALLOCATION_FAILURE_MESSAGES)
        or is_out_of_memory(error.__cause__ or error.__context__)
    )
