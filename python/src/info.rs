//! What a model says about itself and its values.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tensorproof_ir::onnx::Metadata;
use tensorproof_ir::{DType, Dim};

/// What a model declares about an input or output.
#[pyclass(frozen, module = "tensorproof")]
pub(crate) struct ValueInfo(pub tensorproof_ir::ValueInfo);

#[pymethods]
impl ValueInfo {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// NumPy's name for the element type, if one is declared.
    #[getter]
    fn dtype(&self) -> Option<&'static str> {
        self.0.dtype.map(DType::numpy_name)
    }

    /// The type as onnxruntime spells it, such as `tensor(float)`, if one is declared.
    #[getter]
    fn r#type(&self) -> Option<String> {
        let container = self.0.container();
        let element = container.map_or(&self.0, |it| &it.element);
        let mut spelling = format!("tensor({})", onnx_name(element.dtype?));
        if container.is_some_and(|it| it.is_sequence) {
            spelling = format!("seq({spelling})");
        }
        if container.is_some_and(|it| it.is_optional) {
            spelling = format!("optional({spelling})");
        }
        Some(spelling)
    }

    /// A size, a symbolic name or `None` for each dimension, if the rank is declared.
    #[getter]
    fn shape(&self, py: Python<'_>) -> PyResult<Option<Vec<Py<PyAny>>>> {
        let object = |dim: &Dim| match dim {
            Dim::Fixed(size) => size.into_py_any(py),
            Dim::Symbolic(name) => name.into_py_any(py),
            Dim::Unknown => Ok(py.None()),
        };
        self.0.shape.as_ref().map(|dims| dims.iter().map(object).collect()).transpose()
    }

    fn __repr__(&self) -> String {
        format!("<{}: {}>", self.0.name, self.0.describe_type())
    }
}

/// It differs from NumPy's only for these.
fn onnx_name(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::F4E2M1 => "float4e2m1".into(),
        DType::F8E8M0 => "float8e8m0".into(),
        _ => dtype.numpy_name().replace('_', ""),
    }
}

/// What a model's file says about itself, under onnxruntime's names.
#[pyclass(frozen, get_all, module = "tensorproof")]
pub(crate) struct ModelMetadata {
    producer_name: String,
    domain: String,
    version: i64,
    description: String,
    graph_name: String,
    graph_description: String,
    custom_metadata_map: BTreeMap<String, String>,
}

impl From<Metadata> for ModelMetadata {
    fn from(metadata: Metadata) -> Self {
        ModelMetadata {
            producer_name: metadata.producer_name,
            domain: metadata.domain,
            version: metadata.version,
            description: metadata.description,
            graph_name: metadata.graph_name,
            graph_description: metadata.graph_description,
            custom_metadata_map: metadata.properties,
        }
    }
}
