"""ONNX models. Importing any module here needs the `onnx` extra."""
