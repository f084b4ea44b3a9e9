//! NumPy arrays to and from the engine's tensors, copying only where their layouts differ.

use std::ptr;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyMapping;
use smallvec::SmallVec;
use tensorproof_engine::{Buffer, Output};
use tensorproof_ir::{DType, Error, Tensor, TensorType, TensorView, ValueInfo, unsupported};

use crate::errors::raise;

fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static BY_CODE: [PyOnceLock<Py<PyArrayDescr>>; 32] = [const { PyOnceLock::new() }; _];
    let make = || {
        let name = dtype.numpy_name();
        // Importing `ml_dtypes` registers its names with NumPy. Most programs never need it.
        let descriptor = PyArrayDescr::new(py, name)
            .or_else(|_| py.import("ml_dtypes").and_then(|_| PyArrayDescr::new(py, name)));
        descriptor.map(Bound::unbind)
    };
    // `get_or_try_init` would let another thread fork while the cell is being filled, and the child
    // would wait for ever.
    let cell = &BY_CODE[dtype.to_onnx() as usize];
    if cell.get(py).is_none() {
        _ = cell.set(py, make()?);
    }
    Ok(cell.get(py).expect("it has been set").bind(py))
}

/// Fills the tables that PyO3 and `numpy` would otherwise fill during a first run. They release the
/// interpreter meanwhile, and a child that was forked just then would wait for them for ever.
pub(crate) fn prepare(py: Python<'_>) -> PyResult<()> {
    let scalar = Tensor::scalar(0.0f32);
    let array = copied(py, scalar.ty(), scalar.bytes())?;
    let dtype = array.cast::<PyUntypedArray>()?.dtype();
    _ = (dtype.is_equiv_to(&dtype), dtype.itemsize(), array.cast::<PyMapping>());
    py.get_type::<Memory>();
    Ok(())
}

fn data_of(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is that of a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// An input, held so that its memory stays put while the interpreter is released.
pub(crate) enum Input<'py> {
    /// Row-major, in the machine's byte order.
    Array { array: Bound<'py, PyUntypedArray>, dtype: DType, shape: SmallVec<[usize; 6]> },
    /// NumPy gives each element of a narrow type a byte, and ONNX packs them.
    Packed(Tensor),
}

impl<'py> Input<'py> {
    pub(crate) fn new(value: Bound<'py, PyAny>, declared: &ValueInfo) -> PyResult<Self> {
        let py = value.py();
        let expected = declared.dtype.map(|dtype| descriptor(py, dtype)).transpose()?;
        let ready = value.cast::<PyUntypedArray>().ok().filter(|array| array.is_c_contiguous());
        let (array, dtype) = match (ready, expected, declared.dtype) {
            (Some(array), Some(expected), Some(dtype)) if array.dtype().is_equiv_to(expected) => {
                (array.clone(), dtype)
            }
            _ => made_plain(value, expected, &declared.name)?,
        };
        let input = Input::Array { shape: array.shape().into(), array, dtype };
        if !dtype.is_packed() {
            return Ok(input);
        }
        let TensorView { shape, bytes, .. } = input.view();
        let packed = TensorType::new(dtype, shape)
            .and_then(|ty| Tensor::from_unpacked_bytes(ty, bytes.to_vec()));
        packed.map(Input::Packed).map_err(raise)
    }

    pub(crate) fn view(&self) -> TensorView<'_> {
        match self {
            Input::Packed(tensor) => tensor.view(),
            Input::Array { array, dtype, shape } => {
                let len = shape.iter().product::<usize>() * dtype.bytes_for(1);
                let start = if len == 0 { ptr::dangling() } else { data_of(array).cast_const() };
                // SAFETY: the array is contiguous, so it has `len` bytes, and NumPy neither frees
                // nor resizes them while we hold a reference.
                let bytes = unsafe { std::slice::from_raw_parts(start, len) };
                TensorView { dtype: *dtype, shape, bytes }
            }
        }
    }
}

/// The slow way in, for lists and for arrays of any other layout or type than the `expected` one.
fn made_plain<'py>(
    value: Bound<'py, PyAny>,
    expected: Option<&Bound<'py, PyArrayDescr>>,
    input: &str,
) -> PyResult<(Bound<'py, PyUntypedArray>, DType)> {
    let plain =
        value.py().import("tensorproof._arrays")?.call_method1("plain", (value, expected))?;
    let array = plain.cast_into::<PyUntypedArray>()?;
    let name: String = array.dtype().getattr("name")?.extract()?;
    let refusal = || raise(Error::from(unsupported!("{name} elements")).in_tensor(input));
    Ok((array, DType::from_numpy_name(&name).ok_or_else(refusal)?))
}

/// The base object of an array whose memory is the engine's.
#[pyclass(frozen, module = "tensorproof._native")]
struct Memory(#[expect(dead_code, reason = "held until the array is freed")] Buffer);

pub(crate) fn to_array(
    py: Python<'_>,
    Output { ty, mut data }: Output,
) -> PyResult<Bound<'_, PyAny>> {
    /// Below this, copying is cheaper than making a base object.
    const SMALL: usize = 2048;
    if ty.dtype().is_packed() {
        let tensor = Tensor::from(Output { ty, data });
        return copied(py, tensor.ty(), &tensor.unpacked_bytes());
    }
    if data.len() < SMALL {
        return copied(py, &ty, &data);
    }
    // SAFETY: the data has the type's size, and the array owns it through its base from here on.
    unsafe {
        let array = new_array(py, &ty, data.as_mut_ptr())?;
        let base = Py::new(py, Memory(data))?.into_ptr();
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

pub(crate) fn copied<'py>(
    py: Python<'py>,
    ty: &TensorType,
    elements: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    assert_eq!(elements.len(), ty.count() * ty.dtype().bytes_for(1));
    // SAFETY: NumPy allocates room for the elements, and nothing else has seen the array yet.
    unsafe {
        let array = new_array(py, ty, ptr::null_mut())?;
        data_of(array.cast_unchecked()).copy_from_nonoverlapping(elements.as_ptr(), elements.len());
        Ok(array)
    }
}

/// # Safety
/// `data` must be null, for NumPy to allocate, or hold the elements for as long as the array lives.
unsafe fn new_array<'py>(
    py: Python<'py>,
    ty: &TensorType,
    data: *mut u8,
) -> PyResult<Bound<'py, PyAny>> {
    let mut dims: SmallVec<[npy_intp; 6]> = ty.shape().iter().map(|&size| size as _).collect();
    let descriptor = descriptor(py, ty.dtype())?.clone().into_dtype_ptr();
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: the call takes over the descriptor's reference, and returns a new one or null.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let (rank, null) = (dims.len() as _, ptr::null_mut());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descriptor,
            rank,
            dims.as_mut_ptr(),
            null,
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    }
}
