"""Looking at `tf.data` pipelines without changing what they give later."""
