"""What the ranks of one run do to start alike and to stay alike."""

from framework.collect.episode import Episode
from framework.collect.seeding import rank_seed
from framework.core import ranks
from framework.core.errors import RunError
from framework.core.random_streams import seed_random_streams
from framework.monitor.monitor import Monitor
from framework.monitor.null_monitor import NullMonitor
from framework.training.algorithm import Algorithm


def start_alike(algorithm: Algorithm) -> None:
    """Give every rank the leader's weights, and random streams of its own.

    The weights are sent because one seed may round differently on another CPU.
    """
    is_sent = ranks.is_leader() and ranks.count() > 1
    weights = ranks.gather({name: each.cpu() for name, each in algorithm.state_dict().items() if is_sent})[0]
    if not ranks.is_leader():
        algorithm.load_state_dict(weights)
        seed_random_streams(rank_seed(algorithm.config.random_seed, ranks.index()))


def share_iteration(
    algorithm: Algorithm, episodes: list[Episode], monitor: Monitor | NullMonitor
) -> list[Episode]:
    """Return all ranks' episodes, and check that their weights agree. The leader shows their warnings."""
    if ranks.count() == 1:
        return episodes
    warnings = monitor.take_warnings() if isinstance(monitor, NullMonitor) else []
    checksum = repr(sum(each.double().sum().item() for each in algorithm.state_dict().values()))
    shared = ranks.gather((episodes, warnings, checksum))
    if any(theirs != checksum for _, _, theirs in shared):
        raise RunError(
            f"the ranks' weights differ after an update of {type(algorithm).__name__}. Its gradient steps "
            "must go through framework.training.learner.Learner, and all ranks learn on one kind of device."
        )
    if ranks.is_leader():
        for rank, (_, warnings, _) in enumerate(shared):
            for warning in warnings:
                monitor.warn(f"rank {rank}: {warning}")
    return [episode for theirs, _, _ in shared for episode in theirs]
