"""What a load assumes, for a reader who is new to serving."""

from workbench.core.load import Load
from workbench.core.words import counted, listed
from workbench.views.sentences.choices import per_second


def assumed_words(load: Load) -> str:
    if load.request_rate:
        traffic = per_second(load.request_rate)
        traffic += f" (at most {load.concurrency:,} at once)" * load.is_capped
    else:
        traffic = f"{counted(load.concurrency, 'request')} at once"
    parts = [traffic, f"prompts of {load.input_len:,} tokens", f"replies of {load.output_len:,}"]
    if spread := load.length_cv or load.random_range_ratio:
        parts.append(f"lengths that vary by about {spread:.0%}")
    if load.prefix_share:
        parts.append(f"{load.prefix_share:.0%} of each prompt already cached")
    if load.num_prompts:
        parts.append(f"{load.num_prompts:,} requests in all")
    return listed(parts)
