"""Exports a policy to ONNX, and checks the file against the policy."""

import contextlib
import io
import logging
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from gymnasium import Space
from torch import Tensor, nn

from framework.core.errors import RunError, UserError
from framework.core.files import output_file
from framework.core.random_observations import draw_observations
from framework.core.run_files import WhichPolicy
from framework.core.spaces import Arrays, leaf_spaces
from framework.data.signals import STATE_KEY
from framework.training.policy import Policy
from framework.training.policy_file import read_policy

NUM_CHECKED = 100
OUTPUTS = ("action", "value")
STATE_INPUT, STATE_OUTPUT = "recurrent_state", "next_recurrent_state"
_TOLERANCE = 1e-3  # as a share of the largest output
_CHECKED_BATCH_SIZES = (1, 7, 28, 32, 32)


class _Graph(nn.Module):
    """The module that is exported: from raw observations to the greedy action and the value.

    Each input is [batch, ...], or with a frame stack [batch, stack, ...], oldest first. A critic that reads
    entries of its own is left out, and with it the value. A memory's state, [batch, state], is the last input
    and the last output.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.algorithm, self._keys = policy.algorithm, list(leaf_spaces(policy.observation_space))
        self._action_dtype = torch.from_numpy(np.empty(0, policy.action_space.dtype)).dtype
        self._critic_blanks = policy.critic_blanks

    def forward(self, entries: list[Tensor]) -> tuple[Tensor, ...]:
        algorithm, transformer = self.algorithm, self.algorithm.transformer
        entries, state = (
            (entries[:-1], {STATE_KEY: entries[-1]}) if algorithm.needs.state_size else (entries, {})
        )
        rows = [entry.flatten(0, 1) if transformer.stack_size > 1 else entry for entry in entries]
        blanks = self._critic_blanks(rows[0].shape[0])
        observation = transformer.transform_observation(dict(zip(self._keys, rows, strict=True)) | blanks)
        observation = observation | state
        return (
            algorithm.greedy_action(observation).to(self._action_dtype),
            *([] if blanks else [transformer.restore_value(algorithm.value(observation))]),
            *([algorithm.next_recurrent_state(observation)] if state else []),
        )


def export_run(root_dir: Path, which: WhichPolicy, output: Path) -> list[str]:
    """Export a run's policy to `output` if it passes its check, and return lines that describe the file."""
    policy = read_policy(root_dir, which)
    stack_size = policy.algorithm.transformer.stack_size
    stacks = draw_observations(policy.observation_space, policy.action_space, (NUM_CHECKED, stack_size))
    taken = (*OUTPUTS, STATE_INPUT, STATE_OUTPUT) if policy.algorithm.needs.state_size else OUTPUTS
    inputs = {
        f"observation/{key}" if key in taken else key: each if stack_size > 1 else each[:, 0]
        for key, each in stacks.items()
    }
    expected = _run_policy(policy, stacks)
    inputs |= {STATE_INPUT: expected[STATE_INPUT]} if STATE_INPUT in expected else {}
    with output_file(output, "--output", ".onnx") as partial:
        partial.write_bytes(_convert(policy, inputs))
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        verdict = _compare(expected, _run_onnx(session, inputs), policy.action_space)
    ports = {"input ": session.get_inputs(), "output": session.get_outputs()}
    return [
        f"Wrote {output}",
        *(f"  {kind} {port.name}: {port.type} {port.shape}" for kind, each in ports.items() for port in each),
        verdict,
    ]


@torch.no_grad()
def _convert(policy: Policy, inputs: Arrays) -> bytes:
    example = [torch.from_numpy(entry[:2].copy()) for entry in inputs.values()]
    batch, outputs = torch.export.Dim("batch"), list(OUTPUTS[:1] if policy.has_critic_entries else OUTPUTS)
    # The exporter talks of its own internals, on every channel that it has.
    with contextlib.ExitStack() as quiet:
        quiet.enter_context(warnings.catch_warnings(action="ignore"))
        quiet.enter_context(contextlib.redirect_stderr(io.StringIO()))
        quiet.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        try:
            program = torch.onnx.export(
                _Graph(policy).eval().requires_grad_(False),
                (example,),
                input_names=list(inputs),
                output_names=outputs + [STATE_OUTPUT] * (policy.algorithm.needs.state_size > 0),
                dynamic_shapes=([{0: batch}] * len(example),),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise _not_exportable(str(error.__cause__ or error).strip().partition("\n")[0]) from None
    assert program
    model = program.model_proto
    if not model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise _not_exportable("it fixes the size of the batch")
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return model.SerializeToString()


def _not_exportable(reason: str) -> UserError:
    return UserError(
        f"the network cannot be exported: {reason}. In your own encoder or transformer, write x.shape[0] for "
        "len(x), and use neither NumPy nor an 'if' on a tensor's values."
    )


@torch.no_grad()
def _run_policy(policy: Policy, stacks: Arrays) -> Arrays:
    """Return the policy's outputs by name, feeding it each stack frame by frame as in an episode.

    With a memory, it also returns the state that each row was met with.
    """
    algorithm, rows = policy.algorithm, []
    for row in range(NUM_CHECKED):
        policy.reset()
        # A frame from before the stack leaves a memory something to hold.
        for at in [(row - 1, 0), *((row, place) for place in range(algorithm.transformer.stack_size))]:
            observation = policy.see({key: np.asarray(each[at]) for key, each in stacks.items()})
        rows.append(
            {"action": algorithm.greedy_action(observation)[0], "value": policy.value_of(observation)}
        )
        if algorithm.needs.state_size:
            rows[-1][STATE_INPUT] = observation[STATE_KEY][0]
            rows[-1][STATE_OUTPUT] = algorithm.next_recurrent_state(observation)[0]
    return {name: np.array([np.asarray(each[name]) for each in rows]) for name in rows[0]}


def _run_onnx(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    batches = np.split(np.arange(NUM_CHECKED), np.cumsum(_CHECKED_BATCH_SIZES)[:-1])
    results = [session.run(None, {name: each[rows] for name, each in inputs.items()}) for rows in batches]
    outputs = zip(session.get_outputs(), *results, strict=True)
    return {port.name: np.concatenate(parts) for port, *parts in outputs}


def _compare(expected: Arrays, exported: Arrays, space: Space) -> str:
    """Compare the actions, and the values and states if the file has them."""
    gaps = {
        name: np.abs(expected[name].astype(float) - each).reshape(NUM_CHECKED, -1).max(1)
        for name, each in exported.items()
    }
    limits = {name: _TOLERANCE * np.abs(expected[name]).max() + 1e-6 for name in exported}
    action_gap, is_continuous = gaps.pop("action"), np.issubdtype(space.dtype, np.floating)
    num_same = int((action_gap <= (limits["action"] if is_continuous else 0)).sum())
    actions = f"within {action_gap.max():.1g}" if is_continuous else f"the same on {num_same}"
    others = "".join(f" and {name.replace('_', ' ')}s within {gap.max():.1g}" for name, gap in gaps.items())
    verdict = f"on {NUM_CHECKED} observations, actions {actions}{others}"
    others_agree = all(gap.max() <= limits[name] for name, gap in gaps.items())
    # Rounding may tip one choice between two that are all but tied.
    if num_same < NUM_CHECKED - (not is_continuous) or not others_agree:
        raise RunError(
            f"the exported file disagrees with the policy, so it was not written: {verdict}. Look in your "
            "own encoder or transformer for random numbers, or for state that changes between calls."
        )
    return f"Checked against the policy under onnxruntime: {verdict}."
