"""Compares the GFLOP/s of the main job's gradient step with this CPU's rate for large matrix products."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.learner import ROWS, VARIANTS, take_step
from framework.core.threads import torch_threads

SIDE, REPEATS = 2048, 5


def product_gflops() -> dict[str, float]:
    """Return the GFLOP/s of a large matrix product under MKL and under oneDNN.

    torch multiplies through MKL, and convolves through oneDNN. On AMD's CPUs they differ much.
    """
    matrix = torch.randn(SIDE, SIDE)
    blocked = matrix.to_mkldnn()
    products: dict[str, Callable[[], object]] = {
        "MKL": lambda: matrix @ matrix,
        "oneDNN": lambda: torch.nn.functional.linear(blocked, blocked),
    }
    rates = {}
    for name, multiply in products.items():
        multiply()
        start = time.perf_counter()
        for _ in range(10):
            multiply()
        rates[name] = 10 * 2 * SIDE**3 / (time.perf_counter() - start) / 1e9
    return rates


def main() -> None:
    take_step(VARIANTS[0])
    with torch_threads(1), FlopCounterMode(display=False) as counter:  # it sees no other thread's work
        take_step(VARIANTS[0])
    gflop_per_sample = counter.get_total_flops() / ROWS / 1e9
    repeats = [(take_step(VARIANTS[0])[0] * gflop_per_sample, product_gflops()) for _ in range(REPEATS)]
    step_gflops = statistics.median(step for step, _ in repeats)
    print(f"the step: {gflop_per_sample:.3f} GFLOP a sample, {step_gflops:.0f} GFLOP/s")
    for name in repeats[0][1]:
        shares = sorted(step / products[name] for step, products in repeats)
        rate = statistics.median(products[name] for _, products in repeats)
        print(
            f"{name}: {rate:.0f} GFLOP/s; the step has {', '.join(f'{each:.0%}' for each in shares)} of that"
        )


if __name__ == "__main__":
    main()
