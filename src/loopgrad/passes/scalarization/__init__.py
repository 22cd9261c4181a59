"""Small arrays of static shape, as their elements."""
