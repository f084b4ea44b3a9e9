//! A fast CPU engine for ONNX models, float8 included.
