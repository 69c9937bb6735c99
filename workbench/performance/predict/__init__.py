"""Speed from a model's shape and a card's rates. Nothing here does I/O."""
