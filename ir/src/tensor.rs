//! Immutable tensors of any element type.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::{DType, Element, Result, TensorType, invalid};

/// A row-major, little-endian tensor. Clones share the data, and `==` compares bits.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    storage: Arc<Storage>,
}

struct Storage {
    bytes: Bytes,
    /// Weights inside an ONNX file lie at any offset. Most are only ever read as bytes, so the
    /// aligned copy is made on demand.
    aligned: OnceLock<Vec<u64>>,
}

/// Lends a vector's elements as bytes, so that [`Bytes`] can own it without a copy.
struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// Takes `values` as the elements of a tensor of `shape`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> Result<Tensor> {
        Tensor::from_bytes(TensorType::new(T::DTYPE, shape)?, Bytes::from_owner(Elements(values)))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Tensor {
        Tensor::new([], vec![value]).expect("a scalar has one element")
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(values: impl Into<Vec<T>>) -> Tensor {
        let values = values.into();
        Tensor::new([values.len()], values).expect("what fits in memory is within the limits")
    }

    /// Takes `bytes` as the data, without a copy. Any non-zero bool is true, and the unused bits
    /// of a packed tensor's last byte are ignored.
    pub fn from_bytes(ty: TensorType, bytes: impl Into<Bytes>) -> Result<Tensor> {
        let bytes = bytes.into();
        ty.check_byte_len(bytes.len())?;
        let storage = Storage { bytes: canonical(&ty, bytes), aligned: OnceLock::new() };
        Ok(Tensor { ty, storage: storage.into() })
    }

    /// Builds a tensor from each element's bit pattern. Bits beyond the type's width are dropped.
    pub fn from_bits(ty: TensorType, elements: impl IntoIterator<Item = u64>) -> Result<Tensor> {
        let width = ty.dtype().bits();
        let mut bytes: Vec<u8> = Vec::new();
        let mut count = 0;
        for bits in elements {
            let bits = bits & low_bits(width);
            match (bytes.last_mut(), count * width % 8) {
                (Some(last), shift @ 1..) => *last |= (bits as u8) << shift,
                _ => bytes.extend_from_slice(&bits.to_le_bytes()[..width.div_ceil(8)]),
            }
            count += 1;
        }
        crate::require!(count == ty.count(), "{ty} has {} elements, not {count}", ty.count());
        Tensor::from_bytes(ty, bytes)
    }

    /// As [`Tensor::from_bytes`], from NumPy's storage, where a packed type takes a byte for each
    /// element.
    pub fn from_unpacked_bytes(ty: TensorType, bytes: impl Into<Bytes>) -> Result<Tensor> {
        if ty.dtype().is_packed() {
            return Tensor::from_bits(ty, bytes.into().into_iter().map(u64::from));
        }
        Tensor::from_bytes(ty, bytes)
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.ty.count()
    }

    /// The data, at any alignment.
    pub fn bytes(&self) -> &Bytes {
        &self.storage.bytes
    }

    /// The data as [`Tensor::from_unpacked_bytes`] takes it.
    pub fn unpacked_bytes(&self) -> Bytes {
        if self.dtype().is_packed() {
            return self.bits().map(|bits| bits as u8).collect();
        }
        self.bytes().clone()
    }

    /// The data, aligned for its element type.
    pub fn aligned_bytes(&self) -> &[u8] {
        let Storage { bytes, aligned } = &*self.storage;
        if bytes.as_ptr().addr().is_multiple_of(self.dtype().bytes_for(1)) {
            return bytes;
        }
        let words = aligned.get_or_init(|| bytemuck::pod_collect_to_vec(bytes));
        &bytemuck::cast_slice(words)[..bytes.len()]
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if self.dtype() != T::DTYPE {
            return Err(invalid!("expected {} elements, not {}", T::DTYPE, self.ty).into());
        }
        Ok(bytemuck::checked::cast_slice(self.aligned_bytes()))
    }

    /// Each element's bit pattern, zero-extended.
    pub fn bits(&self) -> impl ExactSizeIterator<Item = u64> + DoubleEndedIterator + Clone + '_ {
        let (bytes, width) = (&self.bytes()[..], self.dtype().bits());
        (0..self.count()).map(move |position| element_bits(bytes, width, position))
    }

    /// The bit pattern of the element at a row-major `position`, which must be within the tensor.
    #[inline]
    pub fn bits_at(&self, position: usize) -> u64 {
        element_bits(self.bytes(), self.dtype().bits(), position)
    }

    /// Borrows this tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype(), shape: self.shape(), bytes: self.aligned_bytes() }
    }
}

#[inline]
fn element_bits(bytes: &[u8], width: usize, position: usize) -> u64 {
    let element = &bytes[position * width / 8..][..width.div_ceil(8)];
    let word = element.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    (word >> (position * width % 8)) & low_bits(width)
}

fn low_bits(width: usize) -> u64 {
    u64::MAX >> (64 - width)
}

/// Gives each value one spelling, so that equal tensors have equal bytes.
fn canonical(ty: &TensorType, bytes: Bytes) -> Bytes {
    if ty.dtype() == DType::Bool && bytes.iter().fold(0, |seen, byte| seen | byte) > 1 {
        return bytes.iter().map(|&byte| u8::from(byte != 0)).collect();
    }
    let used = ty.count() * ty.dtype().bits() % 8;
    match bytes.split_last() {
        Some((last, rest)) if used > 0 && last >> used != 0 => {
            [rest, &[last & low_bits(used) as u8]].concat().into()
        }
        _ => bytes,
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.bytes() == other.bytes()
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.ty, self.bytes()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let shown: Vec<u64> = self.bits().take(SHOWN).collect();
        write!(f, "{} {shown:x?}{}", self.ty, if self.count() > SHOWN { "..." } else { "" })
    }
}

/// A borrowed tensor, for running on memory that something else owns.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a> {
    /// The element type.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: &'a [usize],
    /// The row-major, little-endian data.
    pub bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Borrows `values` as a tensor of `shape`.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Self {
        TensorView { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice(values) }
    }

    /// The element type and shape, if they are within the limits and describe the bytes.
    pub fn ty(&self) -> Result<TensorType> {
        let ty = TensorType::new(self.dtype, self.shape)?;
        ty.check_byte_len(self.bytes.len())?;
        Ok(ty)
    }

    /// Copies the data into a tensor of its own.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.ty()?, self.bytes.to_vec())
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}
