//! NumPy's `.npy`: one array, in either byte order and either axis order.
//!
//! A type that NumPy lacks is stored as a record with one field, which has the type's name in
//! `ml_dtypes` and holds each element's bits. `array.view(ml_dtypes.bfloat16)` restores it, and no
//! reader can mistake it for integers.

use std::io::{Read, Write};

use itertools::Itertools;
use tensorproof_ir::{DType, Error, Result, Tensor, TensorType, unsupported};

const MAGIC: &[u8] = b"\x93NUMPY";

/// Each type's spelling in a header, without the byte order, and its field name if it needs one.
fn spelling(dtype: DType) -> (&'static str, Option<&'static str>) {
    match dtype {
        DType::Bool => ("b1", None),
        DType::U8 => ("u1", None),
        DType::I8 => ("i1", None),
        DType::U16 => ("u2", None),
        DType::I16 => ("i2", None),
        DType::U32 => ("u4", None),
        DType::I32 => ("i4", None),
        DType::U64 => ("u8", None),
        DType::I64 => ("i8", None),
        DType::F16 => ("f2", None),
        DType::F32 => ("f4", None),
        DType::F64 => ("f8", None),
        DType::BF16 => ("u2", Some(dtype.numpy_name())),
        _ => ("u1", Some(dtype.numpy_name())),
    }
}

/// The header's `descr` for `dtype`, as NumPy prints it.
fn descr(dtype: DType, byte_order: char) -> String {
    match spelling(dtype) {
        (code, None) => format!("'{byte_order}{code}'"),
        (code, Some(field)) => format!("[('{field}', '{byte_order}{code}')]"),
    }
}

pub(super) fn write(stream: &mut impl Write, tensor: &Tensor) -> Result<()> {
    const PREAMBLE: usize = MAGIC.len() + 4;
    let descr = descr(tensor.dtype(), if tensor.dtype().bits() > 8 { '<' } else { '|' });
    let shape = tensor.shape().iter().map(|dim| format!("{dim},")).join(" ");
    let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({shape}), }}");
    let width = (PREAMBLE + header.len() + 1).next_multiple_of(64) - PREAMBLE - 1;
    stream.write_all(&[MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    writeln!(stream, "{header:width$}")?;
    Ok(stream.write_all(&tensor.unpacked_bytes())?)
}

pub(super) fn read(mut stream: impl Read) -> Result<Tensor> {
    let Header { ty, is_big_endian, is_column_major } = Header::read(&mut stream)?;
    let width = ty.dtype().bytes_for(1);
    let mut data = take(&mut stream, ty.count() * width)?;
    // Reading to the end is also what makes a zip verify its checksum.
    if stream.read(&mut [0])? > 0 {
        return Err(malformed(format!("it goes on past the end of its {ty}")));
    }
    if is_big_endian {
        data.chunks_exact_mut(width).for_each(<[u8]>::reverse);
    }
    if is_column_major {
        data = to_row_major(&data, ty.shape(), width);
    }
    Tensor::from_unpacked_bytes(ty, data)
}

struct Header {
    ty: TensorType,
    is_big_endian: bool,
    is_column_major: bool,
}

impl Header {
    fn read(stream: &mut impl Read) -> Result<Header> {
        let length_bytes = match take(stream, MAGIC.len() + 2)?.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            _ => return Err(malformed("it does not begin with NumPy's signature")),
        };
        let length = take(stream, length_bytes)?.iter().rfold(0, |n, &byte| n << 8 | byte as usize);
        Header::parse(&String::from_utf8_lossy(&take(stream, length)?))
    }

    /// The header is a Python dictionary of three known keys, in any order and spacing.
    fn parse(text: &str) -> Result<Header> {
        let text = text.replace(char::is_whitespace, "").replace('"', "'");
        let value = |key: &str| {
            let missing = || malformed(format!("its header has no '{key}'"));
            let rest = text.split_once(&format!("'{key}':")).ok_or_else(missing)?.1;
            let closers: &[char] = match rest.chars().next() {
                Some('(') => &[')'],
                Some('[') => &[']'],
                _ => &[',', '}'],
            };
            let value = rest.split_inclusive(closers).next().ok_or_else(missing)?;
            Ok::<_, Error>(value.trim_end_matches([',', '}']))
        };
        let (dtype, is_big_endian) = parse_descr(value("descr")?)?;
        let is_column_major = match value("fortran_order")? {
            "True" => true,
            "False" => false,
            other => return Err(malformed(format!("its 'fortran_order' is {other}"))),
        };
        let ty = TensorType::parse(dtype.into(), value("shape")?)?;
        Ok(Header { ty, is_big_endian, is_column_major })
    }
}

/// The element type, and whether it is big-endian.
fn parse_descr(text: &str) -> Result<(DType, bool)> {
    let is_described =
        |&(&dtype, order): &(&DType, char)| descr(dtype, order).replace(' ', "") == text;
    let mut known = DType::ALL.iter().cartesian_product(['<', '|', '>']);
    if let Some((&dtype, order)) = known.find(is_described) {
        return Ok((dtype, order == '>'));
    }
    // `numpy.save` keeps only the kind and size of an `ml_dtypes` type, which single out two.
    let refusal = match text {
        "'<V2'" => return Ok((DType::BF16, false)),
        "'<f1'" => return Ok((DType::F8E5M2, false)),
        "'<V1'" | "'|V1'" => unsupported!(
            "NumPy did not record which one-byte type this is; \
             save `array.view([(array.dtype.name, 'u1')])` instead"
        ),
        "'|O'" => unsupported!(
            "pickled Python objects; save a dict of arrays with `numpy.savez(path, **arrays)`"
        ),
        _ => unsupported!("NumPy elements of type {text}"),
    };
    Err(refusal.into())
}

/// Reorders elements of `width` bytes whose first axis varies fastest.
fn to_row_major(data: &[u8], shape: &[usize], width: usize) -> Vec<u8> {
    let strides = shape.iter().scan(width, |next, dim| Some(std::mem::replace(next, *next * dim)));
    let axes = strides.zip(shape).collect_vec();
    let mut reordered = Vec::with_capacity(data.len());
    for index in 0..data.len() / width {
        let place = |(rest, offset), &(stride, dim): &(usize, &usize)| {
            (rest / dim, offset + rest % dim * stride)
        };
        let (_, offset): (usize, usize) = axes.iter().rfold((index, 0), place);
        reordered.extend_from_slice(&data[offset..][..width]);
    }
    reordered
}

/// Exactly `len` bytes. Memory grows only with what really arrives.
fn take(stream: &mut impl Read, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match len - stream.take(len as u64).read_to_end(&mut bytes)? {
        0 => Ok(bytes),
        missing => Err(malformed(format!("it is cut short by {missing} bytes"))),
    }
}

fn malformed(reason: impl Into<String>) -> Error {
    Error::Malformed { format: "npy file", reason: reason.into() }
}
