"""TensorFlow: `Session` graphs, `tf.function`, eager ops and Keras."""
