"""The `loopgrad` command."""

from loopgrad.cli.command import main

__all__ = ["main"]
