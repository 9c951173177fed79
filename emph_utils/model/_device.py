"""Which device runs the model, and in what precision."""

import ctypes
import os
import platform

import torch

from emph_utils.errors import EmphError


def pick_device() -> torch.device:
    """EMPH_DEVICE if it is set; otherwise CUDA, MPS or the CPU, whichever comes first."""
    name = os.environ.get("EMPH_DEVICE")
    if not name:
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
        )
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise EmphError(
            f"EMPH_DEVICE={name} cannot be used: {cause}. Try cpu, cuda, cuda:1 or mps."
        ) from error


def fastest_precision(device: torch.device) -> str:
    """bfloat16 where the hardware multiplies it; emulated, it is slower than float32."""
    if device.type == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    else:
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def reuse_freed_memory() -> None:
    """Tell glibc to keep freed blocks, or every step would fault its gradients' memory in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)


def describe(device: torch.device) -> str:
    """The device's name, for messages and records."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu, {torch.get_num_threads()} threads" if device.type == "cpu" else device.type
