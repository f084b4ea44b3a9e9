//! Chooses how each term of an expression is computed: on the accumulator machine, or by a loop.

use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError, bf16, f16, unsupported};

use super::call::{self, Call};
use super::casts::{self, Hop};
use super::functions;
use crate::operation::{Affine, Binary, Expression, Map, Rounding, Term, Unary};
use crate::schedule::width;
use crate::simd::Isa;
use crate::simd::chain::Opcode;
use crate::simd::floats::Overflow;

/// The number of an [`Operation`].
pub(super) type Id = usize;

pub(super) struct Operation {
    pub work: Work,
    pub operands: SmallVec<[Id; 4]>,
    /// The bytes in each element of the result.
    pub width: usize,
}

pub(super) enum Work {
    Argument(usize),
    /// The same `f32` everywhere.
    Literal(f32),
    /// The first operand is the accumulator, unless the opcode loads.
    Machine(Opcode),
    Loop(Call),
}

/// The operations for `expression`, in order, ending with one that writes the result.
/// `uniform` has the bytes of each argument that is one constant throughout.
pub(super) fn operations(
    isa: Isa,
    expression: &Expression,
    uniform: &[Option<&[u8]>],
) -> Result<Vec<Operation>, OpError> {
    let terms = &expression.terms[..];
    let forms = vec![Forms::default(); terms.len()];
    let mut selector = Selector { isa, terms, uniform, forms, operations: Vec::new() };
    let result = selector.stored(terms.len() - 1)?;
    let Operation { work, width, .. } = &selector.operations[result];
    if matches!(work, Work::Argument(_) | Work::Literal(_))
        || result + 1 < selector.operations.len()
    {
        selector.push(Work::Loop(call::copy()), &[result], *width);
    }
    Ok(selector.operations)
}

/// The operations that hold one term's value in each form that has been asked for.
#[derive(Clone, Copy, Default)]
struct Forms {
    /// As its type is kept in memory.
    stored: Option<Id>,
    /// As the machine holds it: a mask for a bool, and `f32` for a narrower float or a byte.
    lanes: Option<Id>,
    /// An `f32` that has yet to be rounded to the term's type.
    unrounded: Option<(Id, Rounding)>,
    /// The lanes of a quantised byte less some zero point, and that.
    centred: Option<(Id, i16)>,
}

struct Selector<'a> {
    isa: Isa,
    terms: &'a [(Term, DType)],
    uniform: &'a [Option<&'a [u8]>],
    forms: Vec<Forms>,
    operations: Vec<Operation>,
}

/// Whether the type computes as `f32`.
fn is_single(dtype: DType) -> bool {
    dtype.is_float() && dtype != DType::F64
}

impl Selector<'_> {
    fn push(&mut self, work: Work, operands: &[Id], width: usize) -> Id {
        self.operations.push(Operation { work, operands: operands.into(), width });
        self.operations.len() - 1
    }

    fn machine(&mut self, opcode: Opcode, operands: &[Id]) -> Id {
        self.push(Work::Machine(opcode), operands, 4)
    }

    fn number(&mut self, number: f32) -> Id {
        let is_it = |known: &Operation| matches!(known.work, Work::Literal(known) if known.to_bits() == number.to_bits());
        let known = self.operations.iter().position(is_it);
        known.unwrap_or_else(|| self.push(Work::Literal(number), &[], 4))
    }

    fn shifted(&mut self, codes: Id, shift: i16) -> Id {
        if shift == 0 {
            return codes;
        }
        let shift = self.number(shift.into());
        self.machine(Opcode::Add, &[codes, shift])
    }

    fn follow(&mut self, start: Id, hops: Vec<Hop>) -> Id {
        hops.into_iter().fold(start, |id, (call, to)| self.push(Work::Loop(call), &[id], width(to)))
    }

    fn dtype(&self, term: usize) -> DType {
        self.terms[term].1
    }

    fn stored(&mut self, term: usize) -> Result<Id, OpError> {
        let forms = self.computed(term)?;
        if let Some(stored) = forms.stored {
            return Ok(stored);
        }
        let lanes = if forms.centred.is_some() { Some(self.lanes(term)?) } else { forms.lanes };
        let exact = lanes.map(|lanes| {
            (lanes, Rounding { overflow: Overflow::NonFinite, ..Rounding::default() })
        });
        let (source, rounding) = forms.unrounded.or(exact).expect("a computed term has some form");
        let dtype = self.dtype(term);
        let work = match dtype {
            DType::F32 => return Ok(source),
            DType::Bool => Work::Machine(Opcode::StoreBool),
            DType::U8 | DType::I8 => Work::Machine(Opcode::StoreByte),
            DType::F16 => Work::Machine(Opcode::StoreF16),
            DType::BF16 => Work::Machine(Opcode::StoreBF16),
            _ => Work::Loop(casts::narrow(self.isa, dtype, rounding)),
        };
        let stored = self.push(work, &[source], width(dtype));
        Ok(*self.forms[term].stored.insert(stored))
    }

    fn lanes(&mut self, term: usize) -> Result<Id, OpError> {
        let (forms, dtype) = (self.computed(term)?, self.dtype(term));
        let known = forms.lanes.or_else(|| forms.centred.map(|(id, zero)| self.shifted(id, zero)));
        let lanes = match (known, forms.unrounded, self.literal(term), dtype) {
            (Some(lanes), ..) => lanes,
            (_, _, Some(literal), _) => self.number(literal),
            (_, Some((unrounded, _)), _, DType::F16) => {
                self.machine(Opcode::RoundF16, &[unrounded])
            }
            _ => {
                let stored = self.stored(term)?;
                match dtype {
                    DType::F32 => stored,
                    DType::Bool => self.machine(Opcode::LoadBool, &[stored]),
                    DType::U8 => self.machine(Opcode::LoadU8, &[stored]),
                    DType::I8 => self.machine(Opcode::LoadI8, &[stored]),
                    DType::F16 => self.machine(Opcode::LoadF16, &[stored]),
                    DType::BF16 => self.machine(Opcode::LoadBF16, &[stored]),
                    _ => self.push(Work::Loop(casts::widen(self.isa, dtype)), &[stored], 4),
                }
            }
        };
        Ok(*self.forms[term].lanes.insert(lanes))
    }

    fn literal(&self, term: usize) -> Option<f32> {
        let (Term::Argument(position), dtype) = self.terms[term] else { return None };
        let bytes = self.uniform[position]?;
        match dtype {
            DType::F32 => Some(bytemuck::pod_read_unaligned(bytes)),
            DType::F16 => Some(bytemuck::pod_read_unaligned::<f16>(bytes).to_f32()),
            DType::BF16 => Some(bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32()),
            _ => None,
        }
    }

    /// Makes sure that `term` exists in some form.
    fn computed(&mut self, term: usize) -> Result<Forms, OpError> {
        if let Forms { stored: None, lanes: None, unrounded: None, centred: None } =
            self.forms[term]
        {
            let (terms, dtype) = (self.terms, self.dtype(term));
            self.forms[term] = match &terms[term].0 {
                Term::Argument(position) => {
                    stored(self.push(Work::Argument(*position), &[], width(dtype)))
                }
                Term::Apply(Map::Reinterpret, operands) => self.reinterpret(operands[0], dtype)?,
                Term::Apply(Map::Cast(rounding), operands) => {
                    self.cast(operands[0], dtype, *rounding)?
                }
                Term::Apply(Map::Quantize(affine), operands) => {
                    self.quantize(operands[0], dtype, *affine)?
                }
                Term::Apply(Map::Dequantize(affine), operands) => {
                    self.dequantize(operands[0], *affine)?
                }
                Term::Apply(map, operands) => self.apply(*map, operands, dtype)?,
            };
        }
        Ok(self.forms[term])
    }

    fn reinterpret(&mut self, operand: usize, to: DType) -> Result<Forms, OpError> {
        let bits = self.stored(operand)?;
        let hops = match to {
            DType::Bool => casts::direct(self.isa, DType::U8, to),
            _ if to.is_packed() => vec![(casts::keep_low_bits(self.isa, to), to)],
            _ => vec![],
        };
        Ok(stored(self.follow(bits, hops)))
    }

    fn cast(&mut self, operand: usize, to: DType, rounding: Rounding) -> Result<Forms, OpError> {
        let (source, from) = match self.dtype(operand) {
            from if is_single(from) => (self.lanes(operand)?, DType::F32),
            DType::U8 | DType::I8 if is_single(to) => (self.lanes(operand)?, DType::F32),
            from => (self.stored(operand)?, from),
        };
        Ok(if let (DType::F32, DType::U8 | DType::I8) = (from, to) {
            let saturate = if to == DType::U8 { Opcode::SaturateU8 } else { Opcode::SaturateI8 };
            Forms { lanes: Some(self.machine(saturate, &[source])), ..Forms::default() }
        } else if is_single(to) && to != DType::F32 {
            let wide = self.follow(source, casts::toward_narrow(self.isa, from, to));
            Forms { unrounded: Some((wide, rounding)), ..Forms::default() }
        } else {
            stored(self.follow(source, casts::direct(self.isa, from, to)))
        })
    }

    fn quantize(&mut self, operand: usize, to: DType, affine: Affine) -> Result<Forms, OpError> {
        let lowest = if to == DType::I8 { -128.0 } else { 0.0 } - f32::from(affine.zero);
        let [scale, lowest, highest] =
            [f32::from_bits(affine.scale), lowest, lowest + 255.0].map(|it| self.number(it));
        let x = self.lanes(operand)?;
        let centred = self.machine(Opcode::Quantize, &[x, scale, lowest, highest]);
        Ok(Forms { centred: Some((centred, affine.zero)), ..Forms::default() })
    }

    fn dequantize(&mut self, operand: usize, affine: Affine) -> Result<Forms, OpError> {
        let (codes, taken) = match self.computed(operand)?.centred {
            Some(centred) => centred,
            None => (self.lanes(operand)?, 0),
        };
        let codes = self.shifted(codes, taken.wrapping_sub(affine.zero));
        let scale = self.number(f32::from_bits(affine.scale));
        Ok(stored(self.machine(Opcode::Mul, &[codes, scale])))
    }

    fn apply(&mut self, map: Map, operands: &[usize], result: DType) -> Result<Forms, OpError> {
        let dtype = self.dtype(operands[operands.len() - 1]);
        let refusal = || unsupported!("{map:?} of {dtype}");
        let in_lanes = match dtype {
            DType::Bool => {
                opcode(map, dtype).is_some()
                    && operands.iter().any(|&operand| self.is_mask(operand))
            }
            _ if map == Map::Select => is_single(dtype) && width(dtype) > 1,
            _ => is_single(dtype),
        };
        let chosen = self.choice(operands).filter(|_| map == Map::Select && in_lanes);
        let operands = chosen.as_ref().map_or(operands, |(_, operands)| operands);
        // From last to first, so that the first operand is the one left in the accumulator.
        let mut ids: SmallVec<[Id; 4]> = operands.into();
        for (id, &operand) in ids.iter_mut().zip(operands).rev() {
            *id = if in_lanes { self.lanes(operand)? } else { self.stored(operand)? };
        }
        if !in_lanes {
            let call = functions::find(self.isa, map, dtype).ok_or_else(refusal)?;
            return Ok(stored(self.push(Work::Loop(call), &ids, width(result))));
        }
        let id = match chosen.map(|(opcode, _)| opcode).or(opcode(map, dtype)) {
            Some(opcode) => self.instruction(opcode, &ids),
            None => {
                let call = functions::find(self.isa, map, DType::F32).ok_or_else(refusal)?;
                self.push(Work::Loop(call), &ids, 4)
            }
        };
        Ok(if matches!(result, DType::F32 | DType::Bool) || is_exact(map) {
            Forms { lanes: Some(id), ..Forms::default() }
        } else {
            let rounding = Rounding { overflow: Overflow::NonFinite, ..Rounding::default() };
            Forms { unrounded: Some((id, rounding)), ..Forms::default() }
        })
    }

    /// One instruction for a `Select` and the comparison of floats that it goes by, with its
    /// operands.
    fn choice(&self, select: &[usize]) -> Option<(Opcode, [usize; 4])> {
        let &[condition, yes, no] = select else { return None };
        let Term::Apply(Map::Binary(op), compared) = &self.terms[condition].0 else { return None };
        let opcode = match op {
            Binary::Equal => Opcode::IfEqual,
            Binary::Less => Opcode::IfLess,
            Binary::LessOrEqual => Opcode::IfLessOrEqual,
            _ => return None,
        };
        self.is_mask(condition).then_some((opcode, [yes, compared[0], compared[1], no]))
    }

    /// Whether a bool term is born as a mask, by comparing floats.
    fn is_mask(&self, term: usize) -> bool {
        match &self.terms[term].0 {
            Term::Apply(Map::Binary(op), operands) if op.is_comparison() => {
                is_single(self.dtype(operands[0]))
            }
            Term::Apply(Map::Unary(Unary::Not), operands) => self.is_mask(operands[0]),
            _ => false,
        }
    }

    /// Adds an instruction, in the cheapest spelling for these operands.
    fn instruction(&mut self, opcode: Opcode, operands: &[Id]) -> Id {
        let &[a, b] = operands else { return self.machine(opcode, operands) };
        let work = |id: Id| &self.operations[id].work;
        let is_bound = |id| matches!(work(id), Work::Literal(bound) if !bound.is_nan());
        let is_leaf = |id| matches!(work(id), Work::Argument(_) | Work::Literal(_));
        match opcode {
            Opcode::Mul if a == b => self.machine(Opcode::Square, &[a]),
            Opcode::Max if is_bound(b) => self.machine(Opcode::AtLeast, &[a, b]),
            Opcode::Min if is_bound(b) => self.machine(Opcode::AtMost, &[a, b]),
            // Which zero wins depends on the order, which must not depend on what was fused.
            Opcode::Max | Opcode::Min => self.machine(opcode, &[a, b]),
            _ if !is_leaf(b) && (is_leaf(a) || b > a) => self.machine(mirrored(opcode), &[b, a]),
            _ => self.machine(opcode, &[a, b]),
        }
    }
}

fn stored(id: Id) -> Forms {
    Forms { stored: Some(id), ..Forms::default() }
}

/// Whether the result fits whatever float type the operands have.
fn is_exact(map: Map) -> bool {
    use Unary::*;
    matches!(
        map,
        Map::Select
            | Map::Binary(Binary::Min | Binary::Max)
            | Map::Unary(Abs | Neg | Sign | Floor | Ceil | Trunc | RoundEven | RoundAway)
    )
}

fn opcode(map: Map, dtype: DType) -> Option<Opcode> {
    macro_rules! namesakes {
        ($($kind:ident: $($op:ident)*;)*) => {
            match map {
                $($(Map::$kind($kind::$op) => Some(Opcode::$op),)*)*
                _ => None,
            }
        };
    }
    match (map, dtype) {
        (_, DType::Bool) => namesakes!(Unary: Not; Binary: And Or Xor;),
        (Map::Select, _) => Some(Opcode::Select),
        _ => namesakes! {
            Unary: Neg Abs Floor Ceil Trunc RoundEven Sqrt;
            Binary: Add Sub Mul Div Min Max Equal Less LessOrEqual;
        },
    }
}

/// The opcode that gives the same result with its operands swapped.
fn mirrored(opcode: Opcode) -> Opcode {
    match opcode {
        Opcode::Sub => Opcode::SubFrom,
        Opcode::Div => Opcode::DivInto,
        Opcode::Less => Opcode::Greater,
        Opcode::LessOrEqual => Opcode::GreaterOrEqual,
        symmetric => symmetric,
    }
}
