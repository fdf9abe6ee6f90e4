"""Operators on rows of Python objects.

Each is an async generator that takes `Inputs` and yields whole batches: a list for every output, or a
dict from port to list. It hands each list over and never touches it again.

It may also yield an iterator in place of a list. A fused reader that takes records one by one then draws
them straight from it, while they are still in the processor's cache; for any other, it is cut into lists.
"""
