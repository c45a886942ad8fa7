"""TensorBoard summaries, under ALF's tags."""

import io
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor, nn
from torch.utils.tensorboard import summary

from framework.monitor.event_files import EventFile

_METRIC_TAGS = {
    "average_return": "AverageReturn",
    "average_episode_length": "AverageEpisodeLength",
    "num_episodes": "NumberOfEpisodes",
    "env_steps": "EnvironmentSteps",
}
_HISTOGRAM_BINS = 40


class Summaries:
    """Writes under `folder`, with the iteration as the step unless a tag says otherwise."""

    def __init__(self, folder: Path, suite_group: str) -> None:
        self._file = EventFile(folder)
        self.flush = self._file.flush
        self._suite_group = suite_group

    def metrics(self, metrics: Mapping[str, float], iteration: int, env_steps: int) -> None:
        for name, value in metrics.items():
            if tag := _METRIC_TAGS.get(name):
                self.scalars({f"Metrics/{tag}": value}, iteration)
                self.scalars({f"Metrics_vs_EnvironmentSteps/{tag}": value}, env_steps)
            else:
                self.scalars({f"{self._suite_group}/{name}": value}, iteration)

    def scalars(self, scalars: Mapping[str, float], step: int) -> None:
        for tag, value in scalars.items():
            self._file.add(summary.scalar(tag, value), step)

    def histograms(self, histograms: Mapping[str, Tensor], iteration: int) -> None:
        for tag, values in histograms.items():
            self._file.add(summary.histogram(tag, values.detach().double(), _HISTOGRAM_BINS), iteration)

    def weights_and_gradients(self, module: nn.Module, iteration: int) -> None:
        """The gradients are those of the iteration's last step."""
        tensors: dict[str, Tensor] = {}
        for name, parameter in module.named_parameters():
            tensors[f"summarize_vars/{name}_value"] = parameter.detach()
            if parameter.grad is not None:
                tensors[f"summarize_grads/{name}_gradient"] = parameter.grad
        self.histograms(tensors, iteration)
        self.scalars({f"{tag}_norm": tensor.norm().item() for tag, tensor in tensors.items()}, iteration)

    def picture(self, tag: str, picture: Image.Image, iteration: int) -> None:
        self._file.add(summary.image(tag, np.asarray(picture), dataformats="HWC"), iteration)

    def gif(self, tag: str, content: bytes, iteration: int) -> None:
        # What add_video writes, without its need for moviepy and for all frames in memory.
        width, height = Image.open(io.BytesIO(content)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=content)
        self._file.add(Summary(value=[Summary.Value(tag=tag, image=image)]), iteration)

    def text(self, tag: str, text: str, iteration: int) -> None:
        # As a code block, or TensorBoard would read it as Markdown.
        self._file.add(summary.text(tag, textwrap.indent(text, "    ")), iteration)
