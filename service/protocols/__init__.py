"""The codecs of the inference protocols: TensorFlow Serving's, and the Open Inference Protocol."""
