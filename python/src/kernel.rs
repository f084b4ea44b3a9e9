//! `check_kernel` and `assert_allowed`, on NumPy arrays. The package adapts PyTorch to them.

use std::sync::Mutex;
use std::time::Duration;

use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use tensorproof_conformance::kernel::{self, Guide, Options, Rejection, Report};
use tensorproof_engine::{Session, formats};
use tensorproof_ir::{Result, Tensor, ValueInfo, invalid};

use crate::arrays::{Input, copied};
use crate::errors::raise;

fn tensors(arrays: Vec<Bound<PyAny>>) -> PyResult<Vec<Tensor>> {
    let tensor =
        |array| Input::new(array, &ValueInfo::untyped("array"))?.view().to_tensor().map_err(raise);
    arrays.into_iter().map(tensor).collect()
}

fn arrays<'py>(py: Python<'py>, tensors: &[Tensor]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    tensors.iter().map(|tensor| copied(py, tensor.ty(), &tensor.unpacked_bytes())).collect()
}

fn options(profile: &str) -> PyResult<Options> {
    let usual = Options::default();
    Ok(Options { profile: kernel::amended(usual.profile, profile).map_err(raise)?, ..usual })
}

fn seconds(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| raise(invalid!("{seconds} is no time").into()))
}

/// The fields of a report, or else those of a fault.
fn verdict(py: Python<'_>, outcome: Result<Report, Rejection>) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    match outcome {
        Ok(report) => {
            fields.set_item("text", report.to_string())?;
            fields.set_item("report", serde_json::to_string(&report).expect("it is plain data"))?;
        }
        Err(Rejection::Wrong(fault)) => {
            fields.set_item("text", fault.to_string())?;
            fields.set_item("inputs", arrays(py, &fault.inputs)?)?;
            fields.set_item("probe", fault.probe)?;
            fields.set_item("liberty", fault.liberty)?;
        }
        Err(Rejection::NoVerdict(error)) => return Err(raise(error)),
    }
    Ok(fields)
}

/// Calls Python's functions. An exception ends the check, and is raised again afterwards.
#[derive(Default)]
struct Caller(Mutex<Option<PyErr>>);

impl Caller {
    fn call<T>(
        &self,
        function: &Py<PyAny>,
        inputs: &[Tensor],
        read: impl FnOnce(Bound<PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        let call = |py: Python| {
            py.check_signals()?;
            read(function.bind(py).call1((arrays(py, inputs)?,))?)
        };
        Python::attach(call).map_err(|error| {
            *self.0.lock().expect("nothing panics with it") = Some(error);
            invalid!("Python raised an exception").into()
        })
    }

    fn conclude(self, py: Python, outcome: Result<Report, Rejection>) -> PyResult<Bound<PyDict>> {
        self.0
            .into_inner()
            .expect("nothing panics with it")
            .map_or_else(|| verdict(py, outcome), Err)
    }
}

/// The function that a trace came from: widened, and in its own types.
struct Function<'a>(&'a Caller, &'a (Py<PyAny>, Py<PyAny>));

fn optional_tensors(answer: Bound<PyAny>) -> PyResult<Option<Vec<Tensor>>> {
    answer.extract::<Option<_>>()?.map(tensors).transpose()
}

impl Guide for Function<'_> {
    fn estimate(&mut self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        self.0.call(&self.1.0, inputs, optional_tensors)
    }

    fn is_source(&self) -> bool {
        true
    }

    fn own_results(&mut self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        self.0.call(&self.1.1, inputs, optional_tensors)
    }
}

/// What a kernel should compute.
#[pyclass(frozen, module = "tensorproof._native")]
pub(crate) struct Reference {
    reference: kernel::Reference,
    /// For a model.
    engine: Option<Session>,
    /// A model's names for its inputs.
    #[pyo3(get)]
    names: Vec<String>,
}

#[pymethods]
impl Reference {
    #[staticmethod]
    fn lowers(op: &str) -> bool {
        kernel::lowers_aten_op(op)
    }

    #[staticmethod]
    fn from_trace(trace: &str, constants: Vec<Bound<PyAny>>) -> PyResult<Reference> {
        let reference = kernel::Reference::from_aten_trace(trace, &tensors(constants)?);
        Ok(Reference { reference: reference.map_err(raise)?, engine: None, names: Vec::new() })
    }

    #[staticmethod]
    fn from_model(model: &Bound<PyAny>, example: Vec<Bound<PyAny>>) -> PyResult<Reference> {
        let model = match model.extract::<PyBackedBytes>() {
            Ok(bytes) => formats::decode_model(bytes.to_vec()),
            Err(_) => formats::read_model(model.extract::<std::path::PathBuf>()?),
        };
        let (model, example) = (model.map_err(raise)?, tensors(example)?);
        Ok(Reference {
            reference: kernel::Reference::from_model(&model, &example).map_err(raise)?,
            engine: Some(Session::new(model.clone(), &Default::default()).map_err(raise)?),
            names: model.graph.inputs.iter().map(|input| input.name.clone()).collect_vec(),
        })
    }

    #[expect(clippy::too_many_arguments, reason = "Python names them")]
    fn check<'py>(
        &self,
        py: Python<'py>,
        run: Py<PyAny>,
        function: Option<(Py<PyAny>, Py<PyAny>)>,
        example: Vec<Bound<PyAny>>,
        profile: &str,
        time: Option<f64>,
        spent: f64,
        seed: u64,
        keep: Vec<usize>,
        names: Vec<String>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (time, spent) = (time.map(seconds).transpose()?, seconds(spent)?);
        let options = Options { time, spent, seed, keep, names, ..options(profile)? };
        let (example, caller) = (tensors(example)?, Caller::default());
        let read = |answer: Bound<PyAny>| match answer.extract::<String>() {
            Ok(complaint) => Ok(Err(complaint)),
            Err(_) => tensors(answer.extract()?).map(Ok),
        };
        let outcome = py.detach(|| {
            let kernel = &mut |inputs: &[Tensor]| caller.call(&run, inputs, read);
            self.reference.check(kernel, &mut *self.guide(&caller, &function)?, &example, &options)
        });
        caller.conclude(py, outcome)
    }

    fn assert_allowed<'py>(
        &self,
        py: Python<'py>,
        results: Vec<Bound<PyAny>>,
        function: Option<(Py<PyAny>, Py<PyAny>)>,
        inputs: Vec<Bound<PyAny>>,
        profile: &str,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (results, inputs) = (tensors(results)?, tensors(inputs)?);
        let (profile, caller) = (options(profile)?.profile, Caller::default());
        let outcome = py.detach(|| {
            let mut guide = self.guide(&caller, &function)?;
            self.reference.assert_allowed(&results, &mut *guide, &inputs, &profile)
        });
        caller.conclude(py, outcome)
    }
}

impl Reference {
    fn guide<'a>(
        &'a self,
        caller: &'a Caller,
        function: &'a Option<(Py<PyAny>, Py<PyAny>)>,
    ) -> Result<Box<dyn Guide + 'a>> {
        match (function, &self.engine) {
            (Some(function), _) => Ok(Box::new(Function(caller, function))),
            (None, Some(engine)) => Ok(Box::new(engine)),
            (None, None) => Err(invalid!("a trace needs its function").into()),
        }
    }
}

/// Writes named arrays to a file of tensors.
#[pyfunction]
pub(crate) fn write_tensors(
    path: std::path::PathBuf,
    names: Vec<String>,
    values: Vec<Bound<PyAny>>,
) -> PyResult<()> {
    let named = names.into_iter().zip(tensors(values)?).collect_vec();
    formats::write_tensors(path, &named).map_err(raise)
}
