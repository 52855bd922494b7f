"""Where torch runs, and in what precision."""

import os
from pathlib import Path

import torch

from clicktower.errors import InputError
from clicktower.settings import Train

# Huge pages spare page faults in the token table. torch reads this at its first tensor.
if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch finds no CUDA device. Set it to auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def check_devices(name: str, processes: int) -> None:
    if pick_device(name).type == "cuda" and processes > torch.cuda.device_count():
        raise InputError(
            f"cluster.processes is {processes}, but each needs a GPU of its own and this machine has "
            f"{torch.cuda.device_count()}. Lower it, or set train.device to cpu."
        )


def pick_precision(settings: Train) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if settings.precision != "auto":
        return getattr(torch, settings.precision)
    if pick_device(settings.device).type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32
