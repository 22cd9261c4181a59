"""pandas, as far as it holds numbers."""
