"""How much change is acceptable. The reasons for the defaults are in docs/quality.md."""

from pydantic import Field

from workbench.checked import Checked


class Margins(Checked):
    kl_nats: float = Field(
        default=0.01, ge=1e-12, le=100, description="most mean KL, in nats a token"
    )
    flip_share: float = Field(
        default=0.02,
        ge=1e-12,
        le=1,
        description="largest share of top tokens flipped, near ties apart",
    )
    near_tie_nats: float = Field(
        default=0.25, ge=0, le=100, description="the baseline's top two this close are a near tie"
    )
    task_drop: float = Field(
        default=0.05, ge=0, le=1, description="largest drop in a task's score, as a share"
    )
    confidence: float = Field(default=0.95, ge=0.5, le=0.999, description="level of the intervals")
    min_prompts: int = Field(
        default=12, ge=3, le=10**6, description="fewest prompts that can approve"
    )
