"""Either engine, kept loaded between jobs and between the turns of a chat."""
