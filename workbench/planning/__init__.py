"""Pure arithmetic: cache layout, memory budget, speed, cost and advice."""
