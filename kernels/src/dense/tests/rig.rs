//! Draws operands in any layout, and runs what is planned for them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytes::Bytes;
use itertools::Itertools;
use tensorproof_ir::{DType, OpError, Tensor, TensorType};

use crate::operation::{Dims, PostOp};
use crate::runtime::{Buffer, Workers};
use crate::schedule::{
    BufferId, Config, Constant, ConstantCache, Layout, Operand, Schedule, Slot, row_major_order,
    width,
};
use crate::simd::floats::{Format, Overflow, with_format};
use crate::simd::*;

pub(super) struct Sample {
    pub operand: Operand,
    /// In row-major order.
    pub values: Vec<f64>,
}

pub(super) struct Rig {
    random: fastrand::Rng,
    inputs: Vec<Bytes>,
    /// The name of every kernel that has run.
    seen: BTreeSet<String>,
    /// Whether a kernel of the last run used Winograd's algorithm.
    pub was_winograd: bool,
}

impl Rig {
    pub(super) fn new(seed: u64) -> Rig {
        let random = fastrand::Rng::with_seed(seed);
        Rig { random, inputs: Vec::new(), seen: BTreeSet::new(), was_winograd: false }
    }

    pub(super) fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        self.random.usize(range)
    }

    pub(super) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.size(0..=options.len() - 1)]
    }

    pub(super) fn one_in(&mut self, chances: usize) -> bool {
        self.size(1..=chances) == 1
    }

    /// Row-major, or with the second axis last, or shuffled.
    pub(super) fn order(&mut self, rank: usize) -> Dims {
        let mut order = row_major_order(rank);
        match self.size(0..=3) {
            0 if rank > 1 => order[1..].rotate_left(1),
            1 => self.random.shuffle(&mut order),
            _ => {}
        }
        order
    }

    /// The type of a product's sums, and those of its operands.
    pub(super) fn types(&mut self) -> [DType; 3] {
        use DType::*;
        let floats = [F32, F32, F32, F16, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F4E2M1];
        match self.size(0..=9) {
            0 => [self.pick(&[F64, I32, U32, I64, U64]); 3],
            1 => [I32, self.pick(&[U8, I8, I16, I32]), self.pick(&[U8, I8, I16])],
            2..=4 => [F32, self.pick(&floats), self.pick(&floats)],
            _ => [F32; 3],
        }
    }

    /// Small integers, which every type holds and every order sums exactly.
    pub(super) fn operand(&mut self, dtype: DType, shape: &[usize]) -> Sample {
        let least = if dtype.is_unsigned_integer() { 0.0 } else { -3.0 };
        self.operand_of(dtype, shape, |rig| least + rig.size(0..=6) as f64)
    }

    /// Perhaps constant, misaligned, reversed, broadcast or with gaps.
    pub(super) fn operand_of(
        &mut self,
        dtype: DType,
        shape: &[usize],
        mut value: impl FnMut(&mut Rig) -> f64,
    ) -> Sample {
        let room: Dims =
            shape.iter().map(|&size| if self.one_in(10) { 2 * size + 1 } else { size }).collect();
        let mut layout =
            Layout { shape: shape.into(), ..Layout::dense(&room, &self.order(shape.len())) };
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
            let step = if room[axis] > shape[axis] { self.pick(&[1, 2]) } else { 1 };
            let factor = step * if self.one_in(6) { self.pick(&[0, -1]) } else { 1 };
            layout.strides[axis] *= factor;
            layout.offset += (shape[axis] - 1) * (-layout.strides[axis]).max(0) as usize;
        }
        let stored = (0..room.iter().product()).map(|_| value(self)).collect_vec();
        let values = (0..layout.count()).map(|position| stored[layout.locate(position)]).collect();
        Sample { operand: self.place(dtype, layout, &stored), values }
    }

    fn place(&mut self, dtype: DType, layout: Layout, stored: &[f64]) -> Operand {
        let (is_constant, mut bytes) = (self.one_in(2), encode(dtype, stored));
        let skew = if is_constant { self.size(0..=3) } else { 0 };
        bytes.splice(0..0, vec![0; skew]);
        let mut buffer = Buffer::zeroed(bytes.len()).unwrap();
        buffer.copy_from_slice(&bytes);
        let bytes = Bytes::from_owner(buffer).slice(skew..);
        let slot = if is_constant {
            let stored_as = if dtype.is_packed() { DType::U8 } else { dtype };
            let tensor =
                Tensor::from_bytes(TensorType::new(stored_as, [stored.len()]).unwrap(), bytes)
                    .unwrap();
            Slot::Constant(Constant::new(tensor, self.random.u64(..)))
        } else {
            self.inputs.push(bytes);
            Slot::Buffer(BufferId(self.inputs.len() - 1))
        };
        Operand { slot, dtype, layout }
    }

    /// Draws an epilogue, and applies it to `sums`.
    pub(super) fn epilogue(
        &mut self,
        dtype: DType,
        shape: &[usize],
        sums: &mut [f64],
    ) -> (Vec<PostOp>, Vec<Operand>) {
        let steps = if dtype == DType::F32 { self.size(0..=3) } else { 0 };
        let step = |_| {
            let post = self.pick(&[
                PostOp::Add,
                PostOp::Add,
                PostOp::Mul,
                PostOp::AtLeast,
                PostOp::AtMost,
            ]);
            let varies = matches!(post, PostOp::Add | PostOp::Mul);
            let own: Dims = shape
                .iter()
                .map(|&size| if varies && !self.one_in(3) { size } else { 1 })
                .collect();
            let Sample { mut operand, values } = self.operand(dtype, &own);
            let mut logical = Layout::row_major(&own);
            for layout in [&mut operand.layout, &mut logical] {
                (0..own.len())
                    .filter(|&axis| own[axis] == 1)
                    .for_each(|axis| layout.strides[axis] = 0);
                layout.shape = shape.into();
            }
            for (position, sum) in sums.iter_mut().enumerate() {
                let operand = values[logical.locate(position)];
                *sum = match post {
                    PostOp::Centre => *sum - operand,
                    PostOp::Add => *sum + operand,
                    PostOp::Mul => *sum * operand,
                    PostOp::AtLeast => sum.clamp(operand, f64::INFINITY),
                    PostOp::AtMost => sum.clamp(f64::NEG_INFINITY, operand),
                };
            }
            (post, operand)
        };
        (0..steps).map(step).unzip()
    }

    /// The planned result in row-major order, once it has come out the same however it was split.
    pub(super) fn run(
        &mut self,
        plan: impl Fn(&mut Schedule) -> Result<Operand, OpError>,
    ) -> Vec<f64> {
        self.was_winograd = false;
        let isa = self.pick(&Isa::available());
        let whole = Config { threads: 1, isa, task_size: 8192, winograd: true };
        let split =
            Config { threads: self.size(2..=3), task_size: self.pick(&[1, 64, 8192]), ..whole };
        let [whole, split] = [whole, split].map(|config| self.run_with(&config, &plan));
        let same = |(a, b): (&f64, &f64)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        assert!(whole.iter().zip(&split).all(same), "the split changed the result");
        self.inputs.clear();
        whole
    }

    fn run_with(
        &mut self,
        config: &Config,
        plan: impl Fn(&mut Schedule) -> Result<Operand, OpError>,
    ) -> Vec<f64> {
        let (cache, workers) = (&ConstantCache::default(), &Workers::new(config.threads));
        let mut schedule = Schedule::new(config, cache, workers, self.inputs.len());
        let Operand { dtype, layout, .. } = plan(&mut schedule).unwrap();
        let mut results: Vec<Buffer> = Vec::new();
        for step in schedule.take_steps().map(Result::unwrap) {
            let mut result = Buffer::zeroed(step.output_bytes()).unwrap();
            result.fill(0xff);
            let read = |BufferId(at)| match self.inputs.get(at) {
                Some(input) => &input[..],
                None => &results[at - self.inputs.len()][..],
            };
            step.run(workers, read, &mut result).unwrap();
            results.push(result);
            self.was_winograd |= step.name().starts_with("winograd");
            self.seen.insert(step.name());
        }
        let result = results.pop().unwrap();
        (0..layout.count())
            .map(|position| decode(dtype, &result[layout.locate(position) * width(dtype)..]))
            .collect()
    }

    pub(super) fn assert_seen(&self, names: &[&str]) {
        for name in names {
            assert!(
                self.seen.iter().any(|seen| seen.starts_with(name)),
                "no case reached `{name}`: {:#?}",
                self.seen
            );
        }
    }
}

fn encode(dtype: DType, values: &[f64]) -> Vec<u8> {
    let singles = values.iter().map(|&value| value as f32).collect_vec();
    with_format!(dtype, F => {
        let mut narrow = vec![Default::default(); values.len()];
        dispatch!(Isa::Portable, simd => floats::convert::<_, floats::F32, F>(simd, &singles, &mut narrow, Overflow::NonFinite));
        bytemuck::cast_slice::<<F as Format>::Bits, u8>(&narrow).to_vec()
    }, else {
        let bits = |value: &f64| if dtype == DType::F64 { value.to_bits() } else { *value as i64 as u64 };
        values.iter().flat_map(|value| bits(value).to_le_bytes().into_iter().take(width(dtype))).collect()
    })
}

fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    use bytemuck::pod_read_unaligned as read;
    match (dtype, &bytes[..width(dtype)]) {
        (DType::F32, bytes) => read::<f32>(bytes).into(),
        (DType::F64, bytes) => read(bytes),
        (DType::I32 | DType::U32, bytes) => read::<i32>(bytes).into(),
        (_, bytes) => read::<i64>(bytes) as f64,
    }
}
