"""The accelerator that a machine comes with."""

import shutil
from pathlib import Path

# By `gpuType`, least first: the name that nvidia-smi gives, and MiB of memory.
GPUS = {
    "T4": ("Tesla T4", 15360),
    "L4": ("NVIDIA L4", 23034),
    "A100": ("NVIDIA A100-SXM4-40GB", 40960),
    "H100": ("NVIDIA H100 80GB HBM3", 81559),
    "G4": ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887),
}


def asked_for(metadata):
    """The `gpuType` that a notebook's metadata names, or None."""
    default = {"GPU": "T4", "TPU": "V5E1"}.get(metadata.get("accelerator"))
    return default and metadata.get("colab", {}).get("gpuType", default)


def granted(asked, gives):
    if gives == "lesser" and asked in GPUS:
        return [None, *GPUS][list(GPUS).index(asked)]
    return None if gives == "none" else asked


def install(accelerator, programs):
    """Put its programs in that folder, and return its environment variables."""
    if accelerator in GPUS:
        name, memory = GPUS[accelerator]
        shutil.copy(Path(__file__).with_name("nvidia_smi.py"), programs / "nvidia-smi")
        (programs / "nvidia-smi").chmod(0o755)
        (programs / "gpu").write_text(f"{name}\n{memory}")
    elif accelerator:
        return {"COLAB_TPU_1VM": "1", "TPU_ACCELERATOR_TYPE": f"{accelerator[:-1].lower()}-1"}
    return {}
