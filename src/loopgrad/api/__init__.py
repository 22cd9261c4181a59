"""The public functions, with dispatch and caching."""
