"""The kinds of object that a staged program can make and change."""
