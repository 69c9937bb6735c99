"""What to do about a machine that cannot run vLLM. `doctor` and the log reader both say these."""

NO_GPU = "Check that nvidia-smi lists the card, and that CUDA_VISIBLE_DEVICES does not hide it."
DRIVER = (
    "Update the NVIDIA driver until nvidia-smi shows at least torch's CUDA version, or install "
    "torch and vLLM for the CUDA version that it shows."
)
CPU_TORCH = "Install a CUDA build of torch in that environment."
C_COMPILER = "Install one (`apt install build-essential`), or name one in the variable CC."
PYTHON_HEADERS = (
    "Install the headers for vLLM's Python (`apt install python3-dev`), or use a Python that "
    "comes with them (`uv python install`)."
)
FLASHINFER = (
    "Run `vllm download-kernels` in vLLM's environment (0.35 has it), or install the CUDA toolkit "
    "for torch's CUDA version and set CUDA_HOME to it. The nvcc that pip installs is not enough."
)
GPU_IN_USE = "Stop the other process (see nvidia-smi)"
MIG = (
    "Name a whole GPU in CUDA_VISIBLE_DEVICES, or ask the machine's administrator to turn MIG off."
)
DISK = (
    "Free some space, or move the downloads (HF_HOME), the compiled kernels (VLLM_CACHE_ROOT) or "
    "the temporary files (TMPDIR) to a larger disk."
)
GATED = "Accept its terms on Hugging Face, and set HF_TOKEN."
