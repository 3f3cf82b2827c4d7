"""An encoder model to the folder that ONNX Runtime runs."""
