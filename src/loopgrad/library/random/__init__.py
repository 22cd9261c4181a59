"""`numpy.random`. A generator is an instance of one of our classes, which holds its state in an array."""

from loopgrad.library.random import objects  # noqa: F401  # Importing it registers the models.
