"""The memory and disk that a run will need, worked out before it allocates them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from torch import nn

from framework.core import ranks
from framework.core.errors import UserError
from framework.core.run_files import CHECKPOINT_FOLDER
from framework.run import resources
from framework.run.checkpoints import NUM_RECENT_KEPT
from framework.run.experiment import Experiment
from framework.run.footprint import Footprint, measure_footprint

# Measured with benchmarks/memory/plan.py.
_LEARNING_BYTES = 80e6  # libraries that load at the first update, and TensorBoard's writer
_SERVER_BYTES, _WORKER_BYTES = 250e6, 15e6  # a suite may declare its own
_CUDA_CONTEXT_BYTES = 1e9
_ROLLOUT_BYTES_PER_STEP, _BUFFER_BYTES_PER_STEP = 200, 50  # actions, rewards, indices and the like
_ACTIVATION_COPIES = 2  # their gradients, and the allocator's slack

_START_UP_PARTS = ("environments", "rollout", "network", "activations", "CUDA's libraries")
_DECODES_ALL = "ReplayBuffer.gather_all.convert_to_default_device"
_FEWER_ENVIRONMENTS = "create_environment.num_parallel_environments"


@dataclass(frozen=True)
class Requirement:
    """The bytes that one part of a run needs in one place, such as 'Memory' or 'Disk'."""

    place: str
    part: str
    nbytes: float
    setting: str | None = None  # what to lower


@dataclass(frozen=True)
class Plan:
    needs: list[Requirement]
    free_bytes: dict[str, int]  # by place

    def total_bytes(self, place: str) -> float:
        return sum(need.nbytes for need in self.needs if need.place == place)

    @property
    def start_up_bytes(self) -> float:
        """How much the trainer's own process grows as it starts to train, buffers aside."""
        parts = [need for need in self.needs if need.place == "Memory" and need.part in _START_UP_PARTS]
        return _LEARNING_BYTES + sum(need.nbytes for need in parts)

    def lines(self) -> list[str]:
        lines = []
        for place, free in self.free_bytes.items():
            parts = ", ".join(f"{it.part} {_size(it.nbytes)}" for it in self.needs if it.place == place)
            lines += [f"{place + ':':<13} {_size(self.total_bytes(place))} of {_size(free)} free: {parts}"]
        return lines

    def refuse_excess(self) -> None:
        for place, free in self.free_bytes.items():
            if (total := self.total_bytes(place)) > free:
                adjustable = [need for need in self.needs if need.place == place and need.setting]
                largest = max(adjustable, key=lambda need: need.nbytes)
                raise UserError(
                    f"{place.lower()}: the run needs {_size(total)}, and {_size(free)} are free. The largest "
                    f"part to save on is the {largest.part}, at {_size(largest.nbytes)}: lower "
                    f"{largest.setting}. TrainerConfig.ignore_memory_plan = True starts it anyway."
                )


def checked_plan(experiment: Experiment, root_dir: Path) -> Plan:
    """Return the run's memory plan. Raise `UserError` if it cannot fit, unless the conf ignores the plan."""
    plan = make_plan(experiment, root_dir, measure_footprint(experiment))
    if not experiment.config.ignore_memory_plan:
        plan.refuse_excess()
    return plan


def make_plan(experiment: Experiment, root_dir: Path, step: Footprint) -> Plan:
    """Estimate the run's memory and disk. Under torchrun, plan one rank and its share of what is free."""
    device, neighbours = experiment.algorithm.device, ranks.count_on_machine()
    own_bytes = psutil.Process().memory_full_info().pss
    saved_bytes = sum(path.stat().st_size for path in (root_dir / CHECKPOINT_FOLDER).rglob("*.pt"))
    free = {"Memory": resources.free_host_bytes() // neighbours + own_bytes}
    needs = [Requirement("Memory", "trainer", own_bytes + _LEARNING_BYTES), *_host_needs(experiment, step)]
    learning_place = "GPU memory" if device.type == "cuda" else "Memory"
    needs += _network_needs(experiment, learning_place)
    decodes_all = experiment.conf.bindings.get(_DECODES_ALL)
    if decodes_all and experiment.conf.expand(decodes_all):
        num_steps = max(experiment.rollout_size, _buffer_steps(experiment, experiment.last_iteration))
        needs.append(
            Requirement(learning_place, "decoded buffer", num_steps * step.raw, f"{_DECODES_ALL} to False")
        )
    if device.type == "cuda":
        free["GPU memory"] = resources.free_device_bytes(device)
        needs.append(Requirement("Memory", "CUDA's libraries", _CUDA_CONTEXT_BYTES))
    if experiment.environments.has_workers:
        free["Shared memory"] = resources.free_shared_bytes() // neighbours
        shared_bytes = 2 * step.raw * experiment.environments.size
        needs.append(Requirement("Shared memory", "observations", shared_bytes, _FEWER_ENVIRONMENTS))
    free["Disk"] = (resources.free_disk_bytes(root_dir) + saved_bytes) // ranks.count()
    return Plan([*needs, _disk_need(experiment, step)], free)


def _host_needs(experiment: Experiment, step: Footprint) -> Iterator[Requirement]:
    envs, memory_estimate = experiment.environments, experiment.algorithm.memory_estimate
    environment_bytes = envs.count * envs.suite.environment_bytes + envs.size * 2 * step.raw
    setting = _FEWER_ENVIRONMENTS
    if envs.simulator is not None:
        environment_bytes = envs.simulator.memory_bytes(envs.size, max(1, envs.num_workers))
        if environment_bytes > (observation_bytes := 3 * step.raw * envs.size):
            setting = envs.simulator.memory_setting(envs.size, max(1, envs.num_workers))
        environment_bytes += observation_bytes
    if envs.has_workers:
        worker_bytes = _SERVER_BYTES + envs.num_workers * _WORKER_BYTES + environment_bytes
        is_exclusive = envs.suite.one_per_process
        is_for_environments = is_exclusive or environment_bytes > envs.num_workers * _WORKER_BYTES
        setting = _FEWER_ENVIRONMENTS if is_for_environments else "create_environment.num_workers"
        yield Requirement("Memory", "workers", worker_bytes, setting)
    else:
        yield Requirement("Memory", "environments", environment_bytes, setting)
    # The previous rollout is kept until the next is complete.
    state_bytes = _state_bytes(experiment)  # a rollout has one before and one after each step
    rollout_bytes = 2 * experiment.rollout_size * (step.stored + 2 * state_bytes + _ROLLOUT_BYTES_PER_STEP)
    yield Requirement(
        "Memory", "rollout", rollout_bytes, f"TrainerConfig.unroll_length or {_FEWER_ENVIRONMENTS}"
    )
    if num_steps := _buffer_steps(experiment, experiment.last_iteration):
        step_bytes = step.stored + step.while_saving + 2 * state_bytes + _BUFFER_BYTES_PER_STEP
        yield Requirement(
            "Memory", memory_estimate.buffer_name, num_steps * step_bytes, memory_estimate.buffer_setting
        )


def _network_needs(experiment: Experiment, place: str) -> Iterator[Requirement]:
    algorithm = experiment.algorithm
    at_once = (
        min(algorithm.memory_estimate.num_micro_batches, experiment.num_threads) if place == "Memory" else 1
    )
    num_gradients = 1 if at_once == 1 else 1 + at_once  # the sum, and each thread's part
    weight_bytes = (algorithm.memory_estimate.weight_copies + num_gradients) * _weight_bytes(algorithm)
    yield Requirement(place, "network", weight_bytes, "the encoder's size")
    activation_bytes = _ACTIVATION_COPIES * at_once * algorithm.memory_estimate.activation_bytes
    setting = "TrainerConfig.micro_batch_size" + " and mini_batch_length" * (algorithm.needs.state_size > 0)
    yield Requirement(place, "activations", activation_bytes, setting)


def _disk_need(experiment: Experiment, step: Footprint) -> Requirement:
    algorithm, last = experiment.algorithm, experiment.last_iteration
    count = min(experiment.config.num_checkpoints, last)
    others = NUM_RECENT_KEPT + 1  # the one being written
    # A replay fills as the run goes. Ten checkpoints stand for any number.
    mean_steps = sum(_buffer_steps(experiment, last * tenth / 10) for tenth in range(1, 11)) / 10
    num_steps = count * mean_steps + others * _buffer_steps(experiment, last)
    buffer_bytes = num_steps * (step.on_disk + _state_bytes(experiment) + _BUFFER_BYTES_PER_STEP)
    weight_bytes = (count + others) * algorithm.memory_estimate.weight_copies * _weight_bytes(algorithm)
    return Requirement("Disk", "checkpoints", buffer_bytes + weight_bytes, "TrainerConfig.num_checkpoints")


def _buffer_steps(experiment: Experiment, iteration: float) -> float:
    return min(experiment.algorithm.memory_estimate.buffer_steps, iteration * experiment.rollout_size)


def _state_bytes(experiment: Experiment) -> int:
    return 4 * experiment.algorithm.needs.state_size


def _weight_bytes(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.2f} GB" if nbytes >= 1e9 else f"{max(1, nbytes / 1e6):.0f} MB"
