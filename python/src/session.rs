//! `tensorproof.Session`.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyList, PyMapping, PyString};
use smallvec::SmallVec;
use tensorproof_engine::{Isa, Options, Pass};
use tensorproof_ir::{Dim, ErrorKind, TensorType, TensorView, invalid};

use crate::arrays::{Input, to_array};
use crate::errors::raise;
use crate::info::{ModelMetadata, ValueInfo};
use crate::{containers, signals};

/// An ONNX model or a tensorproof archive, ready to run. Threads may share one.
#[pyclass(frozen, subclass, weakref, module = "tensorproof")]
pub(crate) struct Session {
    engine: tensorproof_engine::Session,
    input_names: Vec<Py<PyString>>,
    has_containers: bool,
}

enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

fn source(value: &Bound<PyAny>) -> PyResult<Source> {
    if let Ok(bytes) = value.extract() {
        return Ok(Source::Bytes(bytes));
    }
    value.extract().map(Source::Path).or_else(|_| {
        let given = value.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "a model is a path or bytes, such as `model.SerializeToString()`, not {given}"
        )))
    })
}

/// A list of names, one name, or `None` for no name.
fn names(value: &Bound<PyAny>) -> PyResult<Vec<String>> {
    if value.is_instance_of::<PyString>() {
        return Ok(vec![value.extract()?]);
    }
    Ok(value.extract::<Option<_>>()?.unwrap_or_default())
}

/// The one of `known` that prints as `name`.
fn choose<T: Display + Copy>(what: &str, name: &str, known: &[T]) -> PyResult<T> {
    known.iter().copied().find(|choice| choice.to_string() == name).ok_or_else(|| {
        raise(invalid!("no {what} is called '{name}'; use {}", known.iter().format(", ")).into())
    })
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (path_or_bytes, threads = None, *, isa = None, enable = Vec::new(), disable = Vec::new()))]
    #[pyo3(text_signature = "(path_or_bytes, threads=None, *, isa=None, enable=(), disable=())")]
    fn new(
        py: Python<'_>,
        #[pyo3(from_py_with = source)] path_or_bytes: Source,
        threads: Option<usize>,
        isa: Option<&str>,
        #[pyo3(from_py_with = names)] enable: Vec<String>,
        #[pyo3(from_py_with = names)] disable: Vec<String>,
    ) -> PyResult<Self> {
        crate::arrays::prepare(py)?;
        let mut options = Options::default();
        // As in onnxruntime, 0 asks for the default.
        options.threads = threads.filter(|&threads| threads > 0).unwrap_or(options.threads);
        if let Some(name) = isa {
            options.isa = choose("instruction set of this CPU", name, &Isa::available())?;
        }
        for name in enable {
            options.passes = options.passes.with(choose("pass", &name, Pass::ALL)?);
        }
        for name in disable {
            options.passes = options.passes.without(choose("pass", &name, Pass::ALL)?);
        }
        let engine = py.detach(|| match path_or_bytes {
            Source::Path(path) => tensorproof_engine::Session::open(path, &options),
            Source::Bytes(bytes) => {
                tensorproof_engine::Session::decode(bytes::Bytes::from_owner(bytes), &options)
            }
        });
        let engine = engine.map_err(raise)?;
        let inputs = engine.graph().inputs.iter();
        Ok(Session {
            input_names: inputs.map(|input| PyString::intern(py, &input.name).unbind()).collect(),
            has_containers: containers::may_appear(engine.graph()),
            engine,
        })
    }

    /// Computes the named outputs, or all of them for `None`, from a mapping of named inputs.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = names)] output_names: Vec<String>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (variant, values) = self.order(input_feed)?;
        let engine = variant.as_deref().unwrap_or(&self.engine);
        let graph = engine.graph();
        let wanted = output_names.iter().map(|name| graph.output_position(name));
        let wanted = wanted.collect::<Result<Vec<usize>, _>>().map_err(raise)?;
        let arrays: SmallVec<[_; 4]> = if self.has_containers {
            containers::run(py, engine, values, run_options)?.into()
        } else {
            let mut inputs = SmallVec::<[Input; 4]>::new();
            for (value, declared) in values.into_iter().zip(&graph.inputs) {
                inputs.push(Input::new(value, declared)?);
            }
            let views: SmallVec<[TensorView; 4]> = inputs.iter().map(Input::view).collect();
            let outputs = signals::detach(py, run_options, || engine.run_views(&views))?;
            outputs.into_iter().map(|output| to_array(py, output)).collect::<PyResult<_>>()?
        };
        match wanted.is_empty() {
            true => PyList::new(py, arrays),
            false => PyList::new(py, wanted.into_iter().map(|position| &arrays[position])),
        }
    }

    /// The inputs that must be fed, in order.
    fn get_inputs(&self) -> Vec<ValueInfo> {
        self.engine.graph().inputs.iter().cloned().map(ValueInfo).collect()
    }

    /// The inputs that have a default, and may be fed.
    fn get_overridable_initializers(&self) -> Vec<ValueInfo> {
        self.engine.graph().defaulted_inputs().cloned().map(ValueInfo).collect()
    }

    /// The model's outputs, in order.
    fn get_outputs(&self) -> Vec<ValueInfo> {
        self.engine.graph().outputs.iter().cloned().map(ValueInfo).collect()
    }

    /// What the model's file says about itself.
    fn get_modelmeta(&self) -> ModelMetadata {
        self.engine.metadata().clone().into()
    }

    /// Whether planning meets nothing unsupported. Some refusals depend on an op's operands, and
    /// so come only once the sizes are known.
    fn _can_plan(&self, py: Python<'_>) -> bool {
        /// A model may need a sentence or an image of some length, so these are tried in turn.
        const SIZES: [usize; 3] = [1, 32, 224];
        let plan = |open: usize| {
            let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { open };
            let types = self.engine.graph().inputs.iter().map(|input| {
                let shape = input.shape.as_ref()?.iter().map(size).collect_vec();
                TensorType::new(input.dtype?, shape).ok()
            });
            match self.engine.steps(&types.collect::<Option<Vec<_>>>()?) {
                Ok(_) => Some(true),
                Err(error) => (error.kind() == ErrorKind::Unsupported).then_some(false),
            }
        };
        py.detach(|| SIZES.into_iter().find_map(plan).unwrap_or(true))
    }
}

/// The session to use if a feed replaces a default, and its values in the order of the inputs.
type Feed<'py> = (Option<Arc<tensorproof_engine::Session>>, SmallVec<[Bound<'py, PyAny>; 4]>);

impl Session {
    fn order<'py>(&self, feed: &Bound<'py, PyAny>) -> PyResult<Feed<'py>> {
        if let Ok(feed) = feed.cast::<PyDict>()
            && feed.len() == self.input_names.len()
            && let Some(values) =
                self.input_names.iter().map(|name| feed.get_item(name).ok()?).collect()
        {
            return Ok((None, values));
        }
        let items: Vec<(String, Bound<PyAny>)> = feed.cast::<PyMapping>()?.items()?.extract()?;
        let names = items.iter().map(|(name, _)| name.as_str()).collect_vec();
        let variant = feed.py().detach(|| self.engine.feeding(names)).map_err(raise)?;
        let graph = variant.as_deref().unwrap_or(&self.engine).graph();
        let values = graph.order_inputs(items).map_err(raise)?;
        Ok((variant, values.into()))
    }
}
