"""The forkserver imports this last, to keep the pages that its workers share from being copied.

A garbage collection writes to every object that it visits; frozen ones are not visited.
"""

import gc

gc.collect()
gc.freeze()
