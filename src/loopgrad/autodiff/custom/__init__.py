"""Derivatives that are given instead of derived."""
