"""What a run shows of itself: TensorBoard, the metrics file and live progress."""
