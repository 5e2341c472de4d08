"""The part of npukit that needs no torch: the runtime, its settings and the `npukit` command. All of it is private.

It imports no other package of npukit's. What they add to it, it finds through entry points.
"""
