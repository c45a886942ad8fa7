"""Checks a GPU and trains on it, on a machine with no network and no MetaDrive. See docs/scale.md."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
KIT = ROOT / "gpu-kit.tar.xz"
CONF = ROOT / "confs/ppg_metadrive_twin.gin"
