"""TensorFlow's files, read without TensorFlow."""
