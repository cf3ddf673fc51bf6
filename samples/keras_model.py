"""A Keras model. Put a breakpoint on a layer's line, or a node breakpoint on op:MatMul, and press F5."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
features = np.random.normal(size=(256, 8)).astype("float32")
classes = features[:, :3].argmax(axis=1)

model = keras.Sequential(
    [
        keras.Input((8,)),
        keras.layers.Dense(32, activation="relu", name="hidden"),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(3, name="logits"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
history = model.fit(features, classes, batch_size=64, epochs=5, verbose=0)
print(f"loss = {history.history['loss'][-1]:.3f}")
