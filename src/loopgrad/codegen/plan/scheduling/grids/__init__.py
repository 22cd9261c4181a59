"""Decides how a plan runs beside a GPU: what becomes a launch, what stays on the host, and what is copied between them.

How work is dealt to threads depends on the sizes alone, so a result is the same on every run and on every GPU.
"""
