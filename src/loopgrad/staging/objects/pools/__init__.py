"""Objects whose identity is known only at run time. Each is a row of a pool, and a reference to it is an address.

An object is staged as itself for as long as it can be. When a join or a list cannot keep it apart from others, a
request moves its site to a pool. A pool is made of ordinary locations, so joins, loops and recursion carry it.
"""
