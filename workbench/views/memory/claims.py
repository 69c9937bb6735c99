"""The planner's figure for a published claim, in the claim's own unit."""

from workbench.memory.claims import GB
from workbench.memory.setup import GIB

_FORMATS = {
    "token_bytes": "{:,} bytes",
    "request_gb": "{:.2f} GB ({gib:.2f} GiB)",
    "weights_gb": "{:.1f} GB ({gib:.1f} GiB)",
    "tokens": "{:,}",
    "concurrency": "{:.2f}",
    "multi_head_token_mib": "{:.2f} MiB",
    "multi_head_request_gib": "{:.0f} GiB",
    "latent_request_gb": "{:.1f} GB",
    **dict.fromkeys(("weights_gib", "pool_gib", "used_gib"), "{:.2f} GiB"),
    **dict.fromkeys(("users_without_overhead", "latent_concurrency"), "{:.1f}"),
    **dict.fromkeys(("share_of_card", "latent_saving", "reserved_share", "paged_share"), "{:.1%}"),
}


def measure_text(measure: str, value: float | str) -> str:
    return (
        value if isinstance(value, str) else _FORMATS[measure].format(value, gib=value * GB / GIB)
    )
