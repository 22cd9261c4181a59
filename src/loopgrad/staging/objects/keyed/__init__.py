"""Dicts and sets. Their entries are spelled out while their keys are known, and are otherwise in a hash table."""

from loopgrad.staging.objects.keyed import sets  # noqa: F401
