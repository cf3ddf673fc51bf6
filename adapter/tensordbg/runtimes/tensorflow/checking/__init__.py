"""The checks in TensorFlow: a run is looked at where it ends, and replayed if it gave NaN or Inf."""
