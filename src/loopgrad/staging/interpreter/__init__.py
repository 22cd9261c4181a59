"""Gives Python's statements and expressions their meaning."""
