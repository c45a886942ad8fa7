"""TensorBoard summaries, under ALF's tags."""

import contextlib
import functools
import io
import textwrap
from collections.abc import Callable, Mapping
from operator import methodcaller
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from framework.monitor.event_files import add_summary, open_writer, reporting_write_errors

_METRIC_TAGS = {
    "average_return": "AverageReturn",
    "average_episode_length": "AverageEpisodeLength",
    "num_episodes": "NumberOfEpisodes",
    "env_steps": "EnvironmentSteps",
}
_HISTOGRAM_BINS = 40


class Summaries:
    """Writes TensorBoard summaries under `folder`. The step is the iteration unless a tag says otherwise."""

    def __init__(self, folder: Path, suite_group: str) -> None:
        self._folder, self._suite_group = folder, suite_group
        self._writer: SummaryWriter | None = None
        self._pending: list[Callable[[SummaryWriter], None]] = []

    def flush(self) -> None:
        """Write all that has been added. Until then nothing touches the disk."""
        pending, self._pending = self._pending, []
        with reporting_write_errors(self._folder):
            self._writer = self._writer or open_writer(self._folder)
            for add in pending:
                add(self._writer)
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):  # `flush` has reported it
                self._writer.close()

    def metrics(self, metrics: Mapping[str, float], iteration: int, env_steps: int) -> None:
        for name, value in metrics.items():
            if tag := _METRIC_TAGS.get(name):
                self.scalars({f"Metrics/{tag}": value}, iteration)
                self.scalars({f"Metrics_vs_EnvironmentSteps/{tag}": value}, env_steps)
            else:
                self.scalars({f"{self._suite_group}/{name}": value}, iteration)

    def scalars(self, scalars: Mapping[str, float], step: int) -> None:
        for tag, value in scalars.items():
            self._pending.append(methodcaller("add_scalar", tag, value, step))

    def histograms(self, histograms: Mapping[str, Tensor], iteration: int) -> None:
        for tag, values in histograms.items():
            numbers = values.detach().double().cpu()
            self._pending.append(methodcaller("add_histogram", tag, numbers, iteration, _HISTOGRAM_BINS))

    def weights_and_gradients(self, module: nn.Module, iteration: int) -> None:
        """Add histograms and norms of the weights, and of the gradients of the iteration's last step."""
        tensors: dict[str, Tensor] = {}
        for name, parameter in module.named_parameters():
            tensors[f"summarize_vars/{name}_value"] = parameter.detach()
            if parameter.grad is not None:
                tensors[f"summarize_grads/{name}_gradient"] = parameter.grad
        self.histograms(tensors, iteration)
        self.scalars({f"{tag}_norm": tensor.norm().item() for tag, tensor in tensors.items()}, iteration)

    def picture(self, tag: str, picture: Image.Image, iteration: int) -> None:
        self._pending.append(
            methodcaller("add_image", tag, np.asarray(picture), iteration, dataformats="HWC")
        )

    def gif(self, tag: str, content: bytes, iteration: int) -> None:
        # What add_video writes, without its need for moviepy and for all frames in memory.
        width, height = Image.open(io.BytesIO(content)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=content)
        summary = Summary(value=[Summary.Value(tag=tag, image=image)])
        self._pending.append(functools.partial(add_summary, summary=summary, step=iteration))

    def text(self, tag: str, text: str, iteration: int) -> None:
        # As a code block, or TensorBoard would read it as Markdown.
        self._pending.append(methodcaller("add_text", tag, textwrap.indent(text, "    "), iteration))
