"""From a file or a shipped set to the token ids that an engine is sent."""
