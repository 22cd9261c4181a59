"""Calls that CPython makes while the program runs, and the objects that they give, which only CPython can look into."""

from loopgrad.staging.calls_out import handles, texts  # noqa: F401
