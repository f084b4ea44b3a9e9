//! Matrix products, convolutions and pooling, an element at a time.

use bytemuck::Pod;
use tensorproof_ir::{DType, OpError, unsupported};

use crate::program::{Convolution, Pooling, Post, Window};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Placed, Request, Schedule, width};
use crate::simd::floats::{Format, with_format};
use crate::simd::*;

pub(crate) fn matmul(
    schedule: &mut Schedule,
    epilogue: &[Post],
    args: &[&Placed],
    request: Request,
) -> Result<Placed, OpError> {
    emit(schedule, Work::Product(None), epilogue, args, request)
}

pub(crate) fn conv(
    schedule: &mut Schedule,
    convolution: &Convolution,
    epilogue: &[Post],
    args: &[&Placed],
    request: Request,
) -> Result<Placed, OpError> {
    emit(schedule, Work::Product(Some(convolution.clone())), epilogue, args, request)
}

pub(crate) fn pool(
    schedule: &mut Schedule,
    pooling: Pooling,
    windows: &[Window],
    input: &Placed,
    request: Request,
) -> Result<Placed, OpError> {
    emit(schedule, Work::Pool(pooling, windows.to_vec()), &[], &[input], request)
}

fn emit(
    schedule: &mut Schedule,
    work: Work,
    epilogue: &[Post],
    args: &[&Placed],
    request: Request,
) -> Result<Placed, OpError> {
    let operands = args.iter().map(|arg| (arg.dtype, arg.layout.clone())).collect();
    let (dtype, shape) = (request.dtype, request.shape.to_vec());
    let kernel = Plain { work, epilogue: epilogue.to_vec(), operands, dtype, shape };
    Ok(schedule.emit(kernel, args, dtype, Layout::row_major(request.shape)))
}

enum Work {
    Product(Option<Convolution>),
    Pool(Pooling, Vec<Window>),
}

struct Plain {
    work: Work,
    epilogue: Vec<Post>,
    operands: Vec<(DType, Layout)>,
    dtype: DType,
    shape: Vec<usize>,
}

/// For each output position, each tap inside the input and the position that it reads.
fn taps(windows: &[Window], input: &[usize], output: &[usize]) -> Vec<Vec<(usize, usize)>> {
    let mut all = vec![vec![(0, 0)]];
    for ((w, &size), &count) in windows.iter().zip(input).zip(output) {
        let along = |p: usize| {
            (0..w.size).filter_map(move |k| {
                let at = (p * w.stride + k * w.dilation).checked_add_signed(-w.before)?;
                (at % w.input_dilation == 0 && at / w.input_dilation < size)
                    .then_some((k, at / w.input_dilation))
            })
        };
        let extend = |outer: &[(usize, usize)], p| {
            outer
                .iter()
                .flat_map(|&(t, i)| along(p).map(move |(k, at)| (t * w.size + k, i * size + at)))
                .collect()
        };
        all = all.iter().flat_map(|outer| (0..count).map(|p| extend(outer, p))).collect();
    }
    all
}

impl Plain {
    fn read<T>(
        &self,
        inputs: &[&[u8]],
        index: usize,
        decode: impl Fn(DType, &[u8]) -> T,
    ) -> Vec<T> {
        let (dtype, layout) = &self.operands[index];
        let element = |at| {
            decode(*dtype, &inputs[index][layout.locate(at) * width(*dtype)..][..width(*dtype)])
        };
        (0..layout.count()).map(element).collect()
    }

    fn product<T: Pod>(
        &self,
        conv: Option<&Convolution>,
        inputs: &[&[u8]],
        output: &mut [u8],
        decode: impl Fn(DType, &[u8]) -> T,
        add_product: impl Fn(T, T, T) -> T,
    ) {
        let (a, b) = (self.read(inputs, 0, &decode), self.read(inputs, 1, &decode));
        let output: &mut [T] = bytemuck::cast_slice_mut(output);
        output.fill(T::zeroed());
        let (x, w) = (&self.operands[0].1.shape, &self.operands[1].1.shape);
        let Some(conv) = conv else {
            let (m, k, n) = (x[x.len() - 2], x[x.len() - 1], w[w.len() - 1]);
            for (row, sums) in output.chunks_mut(n).enumerate() {
                for step in 0..k {
                    for (sum, &b) in sums.iter_mut().zip(&b[(row / m * k + step) * n..]) {
                        *sum = add_product(*sum, a[row * k + step], b);
                    }
                }
            }
            return;
        };
        let taps = taps(&conv.windows, &x[2..], &self.shape[2..]);
        let (field, window): (usize, usize) = (x[2..].iter().product(), w[2..].iter().product());
        for (plane, sums) in output.chunks_mut(taps.len()).enumerate() {
            let (image, filter) = (plane / w[0], plane % w[0]);
            for channel in 0..w[1] {
                let a =
                    &a[(image * x[1] + filter / (w[0] / conv.groups) * w[1] + channel) * field..];
                let b = &b[(filter * w[1] + channel) * window..];
                for (sum, taps) in sums.iter_mut().zip(&taps) {
                    *sum =
                        taps.iter().fold(*sum, |sum, &(tap, at)| add_product(sum, a[at], b[tap]));
                }
            }
        }
    }
}

fn single(dtype: DType, bytes: &[u8]) -> f32 {
    with_format!(dtype, F => dispatch!(Isa::Portable, simd => F::load_partial(simd, &[bytemuck::pod_read_unaligned(bytes)])[0]), else f32::NAN)
}

fn double(dtype: DType, bytes: &[u8]) -> f64 {
    if dtype == DType::F64 {
        bytemuck::pod_read_unaligned(bytes)
    } else {
        single(dtype, bytes).into()
    }
}

fn integer(dtype: DType, bytes: &[u8]) -> u64 {
    let negative = dtype.is_signed_integer() && bytes[bytes.len() - 1] >= 128;
    let mut all = [if negative { 255 } else { 0 }; 8];
    all[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(all)
}

impl Kernel for Plain {
    fn name(&self) -> String {
        "plain".into()
    }

    fn run(&self, _: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        match (&self.work, self.dtype) {
            (Work::Product(conv), DType::F32) => {
                self.product(conv.as_ref(), inputs, output, single, |sum, a, b| sum + a * b)
            }
            (Work::Product(conv), DType::F64) => {
                self.product(conv.as_ref(), inputs, output, double, |sum, a, b| sum + a * b)
            }
            (Work::Product(conv), DType::I32 | DType::U32) => self.product(
                conv.as_ref(),
                inputs,
                output,
                |t, b| integer(t, b) as u32,
                |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)),
            ),
            (Work::Product(conv), DType::I64 | DType::U64) => {
                self.product(conv.as_ref(), inputs, output, integer, |sum, a, b| {
                    sum.wrapping_add(a.wrapping_mul(b))
                })
            }
            (Work::Product(_), other) => return Err(unsupported!("products of {other}")),
            (Work::Pool(pooling, windows), dtype) => {
                let (x, field) = (self.read(inputs, 0, double), &self.operands[0].1.shape[2..]);
                let taps = taps(windows, field, &self.shape[2..]);
                for (at, out) in output.chunks_mut(width(dtype)).enumerate() {
                    let x = &x[at / taps.len() * field.iter().product::<usize>()..];
                    let taps = taps[at % taps.len()].iter().map(|tap| tap.1);
                    let best = taps.clone().reduce(|best, at| {
                        if x[at] > x[best] || x[at].is_nan() && !x[best].is_nan() {
                            at
                        } else {
                            best
                        }
                    });
                    let value = match pooling {
                        Pooling::Sum => taps.map(|at| x[at]).sum(),
                        _ => best.map_or(f64::NEG_INFINITY, |at| x[at]),
                    };
                    match dtype {
                        DType::F32 => out.copy_from_slice(&(value as f32).to_le_bytes()),
                        DType::F64 => out.copy_from_slice(&value.to_le_bytes()),
                        _ => out.copy_from_slice(&best.map_or(-1, |at| at as i64).to_le_bytes()),
                    }
                }
            }
        }
        for (index, post) in self.epilogue.iter().enumerate() {
            let sums = bytemuck::cast_slice_mut::<u8, f32>(output).iter_mut();
            for (x, y) in sums.zip(
                self.read(inputs, 2 + index, |_, bytes| bytemuck::pod_read_unaligned::<f32>(bytes)),
            ) {
                match post {
                    Post::Add => *x += y,
                    Post::Mul => *x *= y,
                    Post::AtLeast => *x = if y > *x { y } else { *x },
                    Post::AtMost => *x = if y < *x { y } else { *x },
                }
            }
        }
        Ok(())
    }
}
