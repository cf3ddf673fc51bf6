"""`tf.distribute.MirroredStrategy`: its threads, its collective ops and its values."""
