"""Should this model, on this GPU, for my prompts, move to FP8?"""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
