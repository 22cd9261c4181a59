"""Ways to reverse a loop that store less than a tape of all its trips."""
