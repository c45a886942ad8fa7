"""Every Python that the tests start imports this. Garbage collection is a third of a short command's time."""

import atexit
import gc

gc.set_threshold(20_000)
atexit.register(gc.freeze)  # or the exit would walk all of torch
