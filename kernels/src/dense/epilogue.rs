//! Where a product's sums go, and what is done to them on the way.

use tensorproof_ir::{DType, OpError};

use super::arrange;
use crate::operation::{PostOp, sum_type};
use crate::schedule::{Buffers, Extent, Layout, Operand, Schedule};
use crate::simd::dense::Dense;
use crate::simd::*;

/// `each!(sums, |sum, row, vector| new)` replaces every sum of a tile.
macro_rules! each {
    ($sums:ident, |$sum:ident, $r:pat_param, $v:pat_param| $new:expr) => {
        for r in 0..R {
            for v in 0..V {
                let ($sum, $r, $v) = ($sums[r][v], r, v);
                $sums[r][v] = $new;
            }
        }
    };
}

/// The layout of a result, and the steps of its epilogue with their operands, all of one shape.
#[derive(Clone, Debug)]
pub(super) struct Destination {
    pub layout: Layout,
    pub epilogue: Vec<(PostOp, Operand)>,
    /// Whether the sums are integers that become `f32`s.
    pub converts: bool,
}

impl Destination {
    pub(super) fn new(layout: Layout, epilogue: &[PostOp], operands: &[&Operand]) -> Destination {
        let epilogue = epilogue.iter().copied().zip(operands.iter().copied().cloned()).collect();
        Destination { layout, epilogue, converts: false }
    }

    /// For a product that gives `dtype`, whose `args` start with its two factors.
    pub(super) fn of_product(
        (dtype, layout): (DType, Layout),
        epilogue: &[PostOp],
        args: &[&Operand],
    ) -> Destination {
        let converts = sum_type(args[0].dtype, dtype) != dtype;
        Destination { converts, ..Destination::new(layout, epilogue, &args[2..]) }
    }

    /// The result's layout, and then each operand's.
    pub(super) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        [&self.layout].into_iter().chain(self.operands().map(|operand| &operand.layout))
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.epilogue.iter().map(|step| &step.1)
    }

    /// The same elements, with every layout changed alike.
    pub(super) fn viewed(&self, view: impl Fn(&Layout) -> Layout) -> Destination {
        let step = |(post, operand): &(PostOp, Operand)| {
            (*post, operand.with_layout(view(&operand.layout)))
        };
        Destination {
            layout: view(&self.layout),
            epilogue: self.epilogue.iter().map(step).collect(),
            converts: self.converts,
        }
    }

    /// Copies each operand that a vector cannot read along `axis`.
    pub(super) fn align(&mut self, schedule: &mut Schedule, axis: usize) -> Result<(), OpError> {
        let mut order = self.layout.order();
        order.retain(|other| *other != axis);
        order.push(axis);
        for (_, operand) in &mut self.epilogue {
            if operand.shape()[axis] > 1 && !matches!(operand.layout.strides[axis], 0 | 1) {
                *operand = arrange::in_order(schedule, operand, operand.dtype, &order, &order)?;
            }
        }
        Ok(())
    }

    /// Takes a first bias and a last clamp out of the epilogue, for vectors that run along `axis`.
    /// Their operands join `inputs`, after those of the steps that are left.
    pub(super) fn take_bias_clamp(&mut self, axis: usize, inputs: &mut Vec<Operand>) -> BiasClamp {
        let is_bias = |(post, Operand { layout, .. }): &(PostOp, Operand)| {
            let mut row = layout.clone();
            *post == PostOp::Add && std::mem::take(&mut row.strides[axis]) == 1 && row.is_uniform()
        };
        let steps = &mut self.epilogue;
        let bias = steps.first().is_some_and(is_bias).then(|| steps.remove(0));
        let [ceiling, floor] =
            [PostOp::AtMost, PostOp::AtLeast].map(|post| steps.pop_if(|step| step.0 == post));
        inputs.extend(self.operands().cloned());
        let places = [bias, floor, ceiling].map(|step| {
            let (_, operand) = step?;
            let place = (inputs.len(), operand.layout.offset);
            inputs.push(operand);
            Some(place)
        });
        BiasClamp { places, converts: self.converts }
    }

    /// The epilogue for vectors that run along the last axis, which must be aligned.
    pub(super) fn terms(&self) -> Vec<Term> {
        let term = |(post, operand): &(PostOp, Operand)| Term {
            post: *post,
            varies: operand.layout.strides.last() == Some(&1),
            streams: !operand.layout.is_broadcast(),
        };
        self.epilogue.iter().map(term).collect()
    }
}

/// The bias, floor and ceiling at the ends of most epilogues, each as an input and an offset in it.
/// They are the same for every row, and so cost a tile less than a [`Term`] would.
pub(super) struct BiasClamp {
    places: [Option<(usize, usize)>; 3],
    converts: bool,
}

impl BiasClamp {
    /// What is read of each of their inputs, which are in this order, for rows of `columns`.
    pub(super) fn extents(&self, columns: usize) -> impl Iterator<Item = Extent> {
        let extent = |(place, len): (&Option<(usize, usize)>, usize)| {
            place.map(|(_, offset)| Extent::run(4 * len).shifted(offset as isize, 4))
        };
        self.places.iter().zip([columns, 1, 1]).filter_map(extent)
    }

    /// # Safety
    /// `buffers` must hold the inputs that were planned.
    pub(super) unsafe fn bind(&self, buffers: &Buffers, first_column: usize) -> BiasClampData {
        let start = |(input, offset)| buffers.input::<f32>(input).wrapping_add(offset);
        let [bias, floor, ceiling] = self.places.map(|place| place.map(start));
        // SAFETY: each bound is an element of its input.
        let [floor, ceiling] = [floor, ceiling].map(|at| Some(unsafe { at?.read_unaligned() }));
        let bias = bias.map(|bias| bias.wrapping_add(first_column));
        BiasClampData { bias, floor, ceiling, converts: self.converts }
    }
}

/// [`BiasClamp`], in the memory of one run.
#[derive(Clone, Copy, Default)]
pub(super) struct BiasClampData {
    bias: Option<*const f32>,
    floor: Option<f32>,
    ceiling: Option<f32>,
    /// See [`Destination::converts`].
    pub converts: bool,
}

impl BiasClampData {
    /// Applies the whole epilogue to a tile that starts at `column`, and whose last vector has
    /// `last` lanes. `locate` is given the number of a term, and indices into `sums`.
    ///
    /// # Safety
    /// The bias must have the tile's columns, and `locate` must be as for [`Term::apply`].
    #[inline(always)]
    pub(super) unsafe fn apply_around<S: Dense, const R: usize, const V: usize>(
        self,
        simd: S,
        sums: &mut [[S::F32s; V]; R],
        [column, last]: [usize; 2],
        terms: &[Term],
        locate: impl Fn(usize, usize, usize) -> VectorRef,
    ) {
        if let Some(row) = self.bias {
            let mut biases = [simd.splat(0.0); V];
            for (v, bias) in biases.iter_mut().enumerate() {
                let lanes = if v + 1 == V { last } else { S::LANES };
                // SAFETY: the caller vouches for these columns.
                *bias =
                    unsafe { VectorRef { row, column: column + v * S::LANES, lanes }.read(simd) };
            }
            each!(sums, |sum, _, v| sum + biases[v]);
        }
        for (index, term) in terms.iter().enumerate() {
            // SAFETY: the caller vouches for each vector.
            unsafe {
                term.apply(
                    simd,
                    sums,
                    #[inline(always)]
                    |r, v| locate(index, r, v),
                );
            }
        }
        if let Some(floor) = self.floor {
            each!(sums, |sum, _, _| sum.at_least(floor));
        }
        if let Some(ceiling) = self.ceiling {
            each!(sums, |sum, _, _| sum.at_most(ceiling));
        }
    }
}

/// One step of an epilogue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    post: PostOp,
    /// Whether the operand differs from column to column.
    pub varies: bool,
    /// Whether each of its elements is read only once, and so is unlikely to be in the cache.
    pub streams: bool,
}

/// The part of an operand that meets one vector of sums.
#[derive(Clone, Copy)]
pub(super) struct VectorRef {
    pub row: *const f32,
    pub column: usize,
    pub lanes: usize,
}

impl Term {
    /// # Safety
    /// `locate` must give valid elements for each pair of indices into `sums`.
    #[inline(always)]
    pub(super) unsafe fn apply<S: Dense, const R: usize, const V: usize>(
        self,
        simd: S,
        sums: &mut [[S::F32s; V]; R],
        locate: impl Fn(usize, usize) -> VectorRef,
    ) {
        // SAFETY: the caller vouches for each vector.
        unsafe {
            match (self.post, self.varies) {
                (PostOp::Add, true) => each!(sums, |sum, r, v| sum + locate(r, v).read(simd)),
                (PostOp::Mul, true) => each!(sums, |sum, r, v| sum * locate(r, v).read(simd)),
                (PostOp::Add, false) => {
                    each!(sums, |sum, r, v| sum + simd.read_splat(locate(r, v).row))
                }
                (PostOp::Mul, false) => {
                    each!(sums, |sum, r, v| sum * simd.read_splat(locate(r, v).row))
                }
                // See `to_floats`.
                (PostOp::Centre, _) => {}
                (PostOp::AtLeast, _) => {
                    let floor = simd.read_splat(locate(0, 0).row);
                    each!(sums, |sum, _, _| sum.at_least(floor));
                }
                (PostOp::AtMost, _) => {
                    let ceiling = simd.read_splat(locate(0, 0).row);
                    each!(sums, |sum, _, _| sum.at_most(ceiling));
                }
            }
        }
    }
}

/// Converts sums in `i32`, less the operands of the first few `terms`, which centre them.
///
/// # Safety
/// As for [`Term::apply`] of those terms, given their numbers.
#[inline(always)]
pub(super) unsafe fn to_floats<S: Dense, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::F32s; V]; R],
    terms: &[Term],
    locate: impl Fn(usize, usize, usize) -> VectorRef,
) {
    let centres = terms.iter().take_while(|term| term.post == PostOp::Centre);
    for (index, &Term { varies, .. }) in centres.enumerate() {
        each!(sums, |sum, r, v| {
            let at = locate(index, r, v);
            // SAFETY: the caller vouches for each vector.
            let centre = unsafe { if varies { at.read(simd) } else { simd.read_splat(at.row) } };
            (sum.bitcast::<S::I32s>() - centre.bitcast::<S::I32s>()).bitcast()
        });
    }
    each!(sums, |sum, _, _| sum.bitcast::<S::I32s>().to_float());
}

/// Writes a tile, whose vectors are all whole if the last of its first row is.
///
/// # Safety
/// As for [`Term::apply`], and nothing else may use the vectors.
#[inline(always)]
pub(super) unsafe fn store<S: Dense, const R: usize, const V: usize>(
    simd: S,
    sums: &[[S::F32s; V]; R],
    locate: impl Fn(usize, usize) -> VectorRef,
) {
    macro_rules! write_all {
        (|$locate:ident| $lanes:expr) => {
            for (r, row) in sums.iter().enumerate() {
                for (v, &sum) in row.iter().enumerate() {
                    let $locate = locate(r, v);
                    // SAFETY: the caller vouches for each vector.
                    unsafe { VectorRef { lanes: $lanes, ..$locate }.write(simd, sum) };
                }
            }
        };
    }
    if locate(0, V - 1).lanes == S::LANES {
        write_all!(|at| S::LANES);
    } else {
        write_all!(|at| at.lanes);
    }
}

impl VectorRef {
    /// # Safety
    /// The row must have `lanes` elements from `column` on.
    #[inline(always)]
    pub(super) unsafe fn read<S: Dense>(self, simd: S) -> S::F32s {
        // SAFETY: the caller vouches for the vector.
        unsafe { simd.read_first(self.row.wrapping_add(self.column), self.lanes) }
    }

    /// # Safety
    /// As for [`VectorRef::read`], and nothing else may use those elements.
    #[inline(always)]
    pub(super) unsafe fn write<S: Dense>(self, simd: S, value: S::F32s) {
        // SAFETY: the caller vouches for the vector, and that it is its own to write.
        unsafe {
            simd.write_first(value, self.row.cast_mut().wrapping_add(self.column), self.lanes)
        }
    }
}
