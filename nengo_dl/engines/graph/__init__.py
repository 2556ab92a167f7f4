"""The engine in ``keras.ops``, which ``TensorGraph`` presents as a Keras layer."""
