//! A naive ONNX interpreter that yields the set of allowed results.
