"""Models, as layer shapes and weight matrices, and GPUs."""

from workbench.catalog.devices import cpu_name, driver_fault, gpu_states
from workbench.catalog.gpus import Gpu, detect_gpus, find_gpu, gpu_names
from workbench.catalog.model import Layer, Model
from workbench.catalog.models import (
    catalogue_name,
    checkpoint_of,
    load_model,
    model_from_config,
    model_names,
)
from workbench.catalog.quantization import Format

__all__ = [
    "Format",
    "Gpu",
    "Layer",
    "Model",
    "catalogue_name",
    "checkpoint_of",
    "cpu_name",
    "detect_gpus",
    "driver_fault",
    "find_gpu",
    "gpu_names",
    "gpu_states",
    "load_model",
    "model_from_config",
    "model_names",
]
