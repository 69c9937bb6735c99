"""Is it faster? Not named `speed`, which would hide the function `workbench.speed`."""
