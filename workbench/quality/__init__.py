"""Is the output still good?"""
