//! Sequences as lists of arrays, and an empty optional as `None`.

use pyo3::prelude::*;
use pyo3::types::PyList;
use tensorproof_engine::{Output, Session};
use tensorproof_ir::{Datum, Graph, ValueInfo};

use crate::arrays::{Input, to_array};
use crate::signals::detach;

/// Whether the graph may take or give something other than a tensor.
pub(crate) fn may_appear(graph: &Graph) -> bool {
    graph.inputs.iter().any(|input| input.container().is_some())
        || graph.all_nodes().iter().any(|node| node.op.makes_container())
}

pub(crate) fn run<'py>(
    py: Python<'py>,
    engine: &Session,
    values: impl IntoIterator<Item = Bound<'py, PyAny>>,
    run_options: Option<Py<PyAny>>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let inputs = values.into_iter().zip(&engine.graph().inputs).map(from_python);
    let inputs = inputs.collect::<PyResult<Vec<_>>>()?;
    let views: Vec<_> = inputs.iter().map(|input| input.map(Input::view)).collect();
    let outputs = detach(py, run_options, || engine.run_data(&views))?;
    outputs.into_iter().map(|output| to_python(py, output)).collect()
}

fn from_python<'py>(
    (value, declared): (Bound<'py, PyAny>, &ValueInfo),
) -> PyResult<Datum<Input<'py>>> {
    match declared.container() {
        None => Input::new(value, declared).map(Datum::Tensor),
        Some(_) if value.is_none() => Ok(Datum::Absent),
        Some(list) if list.is_sequence => {
            let inputs = value.try_iter()?.map(|item| Input::new(item?, &list.element));
            inputs.collect::<PyResult<_>>().map(Datum::Sequence)
        }
        Some(optional) => Input::new(value, &optional.element).map(Datum::Tensor),
    }
}

fn to_python(py: Python<'_>, output: Datum<Output>) -> PyResult<Bound<'_, PyAny>> {
    match output {
        Datum::Tensor(output) => to_array(py, output),
        Datum::Sequence(outputs) => {
            let arrays = outputs.into_iter().map(|output| to_array(py, output));
            Ok(PyList::new(py, arrays.collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
        Datum::Absent => Ok(py.None().into_bound(py)),
    }
}
