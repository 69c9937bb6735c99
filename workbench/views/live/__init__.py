"""The live side-by-side, for the page and for notebooks."""
