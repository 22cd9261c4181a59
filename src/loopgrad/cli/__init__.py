"""The `loopgrad` command."""

from loopgrad.cli.main import main

__all__ = ["main"]
