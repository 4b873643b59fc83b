"""Keeping float32's digits, whatever the user's program has told torch.

TF32 keeps three digits of a product. cuDNN uses it by default, and many programs switch it on for
matrices too.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, backends
from torch.amp.autocast_mode import is_autocast_available


@contextmanager
def full_precision(like: Tensor) -> Iterator[None]:
    """Suspends autocast on the device of `like`, and TF32."""
    kind = like.device.type
    with ExitStack() as restore:
        if is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            restore.enter_context(torch.autocast(kind, enabled=False))
        if not torch.compiler.is_compiling():  # a graph cannot hold a change of flags
            _suspend_tf32(restore)
        yield


def _suspend_tf32(restore: ExitStack) -> None:
    def suspend(flags: Any, name: str, value: Any) -> None:
        restore.callback(setattr, flags, name, getattr(flags, name))
        setattr(flags, name, value)

    try:
        matrices, convolutions = torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32
    except RuntimeError:  # the program uses the flags of torch 2.9, which must not be mixed in
        new: Any = backends
        for flags in (new.cuda.matmul, new.cudnn.conv, new.mkldnn.matmul, new.mkldnn.conv):
            suspend(flags, "fp32_precision", "ieee")
        return
    if convolutions:
        suspend(backends.cudnn, "allow_tf32", False)
    if matrices != "highest":
        restore.callback(torch.set_float32_matmul_precision, matrices)
        torch.set_float32_matmul_precision("highest")
