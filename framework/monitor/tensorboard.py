"""TensorBoard summaries, under ALF's tags."""

import io
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

_METRIC_TAGS = {
    "average_return": "AverageReturn",
    "average_episode_length": "AverageEpisodeLength",
    "num_episodes": "NumberOfEpisodes",
    "env_steps": "EnvironmentSteps",
}
_HISTOGRAM_BINS = 40
_FOLDERS = ("train", "eval")


def event_file_bytes(root_dir: Path) -> dict[str, int]:
    paths = (path for folder in _FOLDERS for path in (root_dir / folder).glob("events.out.tfevents.*"))
    return {str(path.relative_to(root_dir)): path.stat().st_size for path in paths}


def cut_event_files(root_dir: Path, kept_bytes: Mapping[str, int]) -> None:
    """Go back to a checkpoint. TensorBoard's own purge would take one step for all tags, and ours differ."""
    for name, size in event_file_bytes(root_dir).items():
        if name not in kept_bytes:
            (root_dir / name).unlink()
        elif size > kept_bytes[name]:
            os.truncate(root_dir / name, kept_bytes[name])


class Summaries:
    """Writes under `folder`, with the iteration as the step unless a tag says otherwise."""

    def __init__(self, folder: Path, suite_group: str) -> None:
        self._writer = SummaryWriter(str(folder))
        self._suite_group = suite_group
        self.flush()  # a file is cut back only to where a record ends

    def metrics(self, metrics: Mapping[str, float], iteration: int, env_steps: int) -> None:
        for name, value in metrics.items():
            if tag := _METRIC_TAGS.get(name):
                self._writer.add_scalar(f"Metrics/{tag}", value, iteration)
                self._writer.add_scalar(f"Metrics_vs_EnvironmentSteps/{tag}", value, env_steps)
            else:
                self._writer.add_scalar(f"{self._suite_group}/{name}", value, iteration)

    def scalars(self, scalars: Mapping[str, float], iteration: int) -> None:
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, iteration)

    def histograms(self, histograms: Mapping[str, Tensor], iteration: int) -> None:
        for tag, values in histograms.items():
            self._writer.add_histogram(tag, values.detach().double(), iteration, bins=_HISTOGRAM_BINS)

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
        self._writer.add_image(tag, np.asarray(picture), iteration, dataformats="HWC")

    def gif(self, tag: str, content: bytes, iteration: int) -> None:
        # What add_video writes, without its need for moviepy and for all frames in memory.
        width, height = Image.open(io.BytesIO(content)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=content)
        file_writer: Any = self._writer.file_writer
        file_writer.add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), iteration)

    def text(self, tag: str, text: str, iteration: int) -> None:
        # As a code block, or TensorBoard would read it as Markdown.
        self._writer.add_text(tag, textwrap.indent(text, "    "), iteration)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
