"""Checks a GPU and trains on it, on a machine with no network and no MetaDrive. docs/gpu.md has the steps."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
KIT = ROOT / "gpu-kit.tar.xz"
CONF = ROOT / "confs/ppg_metadrive_twin.gin"
