"""What to serve and what it costs, from memory, speed and quality together."""
