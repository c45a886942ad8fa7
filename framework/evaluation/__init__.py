"""Judging a policy: scorecards, video and ONNX export."""
