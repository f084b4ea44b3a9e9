//! The ATen ops that have a rule here. PyTorch's own decompositions reduce most others to these.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, Result, Tensor, invalid, require, unsupported};

use super::build::Builder;
use super::trace::{Arg, Call};

/// How an op is spelt in steps.
#[derive(Clone, Copy)]
enum Rule {
    /// An element-wise node, on the named operands.
    Map(Op, &'static [&'static str]),
    Compare(Op),
    /// The node for bools, and the one for integers.
    Bits(Op, Op),
    Reduce(Op),
    /// A reduction that may also give the index of its result.
    Extreme(Op, Op),
    Scan(Op),
    /// Steps that compute the result.
    Computed(fn(&mut Builder, &Call) -> Result<String>),
    /// Steps that round nothing.
    Exact(fn(&mut Builder, &Call) -> Result<String>),
    Several(fn(&mut Builder, &Call) -> Result<Vec<String>>),
}

#[rustfmt::skip]
fn rule(name: &str) -> Option<Rule> {
    use Op::*;
    use Rule::*;
    let (unary, binary) = (|op| Map(op, &["self"]), |op| Map(op, &["self", "other"]));
    Some(match name {
        "abs" => unary(Abs), "acos" => unary(Acos), "acosh" => unary(Acosh), "asin" => unary(Asin),
        "asinh" => unary(Asinh), "atan" => unary(Atan), "atanh" => unary(Atanh),
        "ceil" => unary(Ceil), "cos" => unary(Cos), "cosh" => unary(Cosh), "erf" => unary(Erf),
        "exp" => unary(Exp), "expm1" => unary(Expm1), "floor" => unary(Floor), "log" => unary(Log),
        "log1p" => unary(Log1p), "neg" => unary(Neg), "reciprocal" => unary(Reciprocal),
        "relu" => unary(Relu), "sigmoid" => unary(Sigmoid), "sign" | "sgn" => unary(Sign),
        "sin" => unary(Sin), "sinh" => unary(Sinh), "sqrt" => unary(Sqrt), "tan" => unary(Tan),
        "tanh" => unary(Tanh),
        "mul" => binary(Mul), "maximum" => binary(Max), "minimum" => binary(Min),
        "remainder" => binary(Mod),
        "eq" | "ne" => Compare(Equal), "gt" => Compare(Greater), "ge" => Compare(GreaterOrEqual),
        "lt" => Compare(Less), "le" => Compare(LessOrEqual),
        "isnan" => Compare(IsNaN), "isinf" => Compare(IsInf),
        "logical_and" | "bitwise_and" => Bits(And, BitwiseAnd),
        "logical_or" | "bitwise_or" => Bits(Or, BitwiseOr),
        "logical_xor" | "bitwise_xor" => Bits(Xor, BitwiseXor),
        "logical_not" | "bitwise_not" => Bits(Not, BitwiseNot),
        "sum" => Reduce(ReduceSum), "mean" => Reduce(ReduceMean), "prod" => Reduce(ReduceProd),
        "amax" | "any" => Reduce(ReduceMax), "amin" | "all" => Reduce(ReduceMin),
        "logsumexp" => Computed(Builder::log_sum_exp),
        "max" | "argmax" => Extreme(ReduceMax, ArgMax), "min" | "argmin" => Extreme(ReduceMin, ArgMin),
        "cumsum" => Rule::Scan(CumSum), "cumprod" => Rule::Scan(CumProd),
        "logcumsumexp" | "_logcumsumexp" => Rule::Scan(LogCumSumExp),
        "add" | "sub" | "rsub" => Computed(Builder::add),
        "div" | "floor_divide" => Computed(Builder::divide),
        "fmod" => Computed(Builder::fmod),
        "pow" | "rsqrt" => Computed(Builder::power),
        "round" => Computed(Builder::round),
        "softplus" => Computed(Builder::softplus),
        "clamp" | "clamp_min" | "clamp_max" => Computed(Builder::clamp),
        "where" | "masked_fill" => Computed(Builder::select),
        "__lshift__" | "__ilshift__" | "bitwise_left_shift" => Exact(|it, call| it.shift(call, "LEFT")),
        "__rshift__" | "__irshift__" | "bitwise_right_shift" => Exact(|it, call| it.shift(call, "RIGHT")),
        "_to_copy" | "clone" | "lift_fresh_copy" | "copy" | "fill" | "zero" => Exact(Builder::copy),
        "bitcast" => Exact(Builder::bitcast),
        "cat" => Exact(Builder::concat),
        "flip" => Exact(Builder::flip),
        "gather" | "index_select" => Exact(Builder::gather),
        "scatter" | "scatter_add" | "scatter_reduce" => Computed(Builder::scatter),
        "_softmax" | "_safe_softmax" => Computed(Builder::softmax),
        "_log_softmax" => Exact(Builder::log_softmax),
        "var" | "std" | "var_mean" | "std_mean" => Several(Builder::variance),
        "topk" | "sort" => Several(Builder::rank),
        "mm" | "bmm" | "mv" | "dot" | "_int_mm" | "addmm" | "baddbmm" | "addmv" => Computed(Builder::product),
        "convolution" => Computed(Builder::convolution),
        _ => return None,
    })
}

/// Whether a trace may hold the ATen op `name`, given without an overload or a trailing underscore.
pub fn lowers_aten_op(name: &str) -> bool {
    rule(name).is_some()
}

impl Builder {
    /// The values of the results of `call`.
    pub(super) fn lower(&mut self, call: &Call, constants: &[Tensor]) -> Result<Vec<String>> {
        let result = call.result()?;
        if call.op == "constant" {
            let tensor = constants.get(call.number("number", 0.0) as usize);
            let value = self.constant(tensor.ok_or_else(|| invalid!("it is missing"))?.clone())?;
            return Ok(vec![self.cast(&value, self.holder(result.dtype))?]);
        }
        let value = match rule(&call.op).ok_or_else(|| unsupported!("there is no rule for it"))? {
            Rule::Map(op, names) => {
                let operands: Vec<_> = names.iter().map(|it| self.get(call, it)).try_collect()?;
                self.map(op, &operands.iter().map(String::as_str).collect_vec())?
            }
            Rule::Compare(op) => self.compare(call, op)?,
            Rule::Bits(logical, bitwise) => {
                let given = ["self", "other"].into_iter().filter(|it| call.optional(it).is_some());
                let operands: Vec<_> = given.map(|it| self.get(call, it)).try_collect()?;
                require!(!operands.is_empty(), "it has no operand");
                let op = if result.dtype == DType::Bool { logical } else { bitwise };
                self.map(op, &operands.iter().map(String::as_str).collect_vec())?
            }
            Rule::Reduce(op) => {
                let x = self.get(call, "self")?;
                self.reduce(op, &x, &call.axes("dim", self.shape(&x).len()))?
            }
            Rule::Extreme(value, index) => return self.extreme(call, value, index),
            Rule::Scan(op) => self.scan(call, op)?,
            Rule::Computed(steps) => steps(self, call)?,
            Rule::Exact(steps) => return Ok(vec![steps(self, call)?]),
            Rule::Several(steps) => return steps(self, call),
        };
        Ok(vec![self.stored(&value, result.dtype)?])
    }

    /// An operand, in the type in which the result is computed.
    pub(super) fn get(&mut self, call: &Call, name: &str) -> Result<String> {
        self.operand(call.arg(name)?, self.holder(call.result()?.dtype))
    }

    /// The same, for a number that PyTorch may first round to the type of a tensor.
    pub(super) fn beside(&mut self, arg: &Arg, dtype: DType) -> Result<String> {
        let value = self.operand(arg, self.holder(dtype))?;
        let is_scalar = self.shape(&value).is_empty() && dtype.bits() == 16;
        if is_scalar { self.stored(&value, dtype) } else { Ok(value) }
    }

    fn add(&mut self, call: &Call) -> Result<String> {
        let names = if call.op == "rsub" { ["other", "self"] } else { ["self", "other"] };
        let dtype = call.result()?.dtype;
        let (a, b) =
            (self.beside(call.arg(names[0])?, dtype)?, self.beside(call.arg(names[1])?, dtype)?);
        let b = match call.optional("alpha").filter(|alpha| alpha.number() != Some(1.0)) {
            Some(alpha) => {
                let alpha = self.beside(alpha, dtype)?;
                self.map(Op::Mul, &[&b, &alpha])?
            }
            None => b,
        };
        self.map(if call.op == "add" { Op::Add } else { Op::Sub }, &[&a, &b])
    }

    fn divide(&mut self, call: &Call) -> Result<String> {
        let (mut a, b) = (self.get(call, "self")?, self.get(call, "other")?);
        let mode = if call.op == "div" { call.text("rounding_mode") } else { Some("floor") };
        let is_float = self.dtype(&a).is_float();
        if mode == Some("floor") && !is_float {
            let remainder = self.map(Op::Mod, &[&a, &b])?;
            a = self.map(Op::Sub, &[&a, &remainder])?;
        }
        let quotient = self.map(Op::Div, &[&a, &b])?;
        match mode.filter(|_| is_float) {
            None => Ok(quotient),
            Some("floor") => self.map(Op::Floor, &[&quotient]),
            Some(_) => {
                let (size, sign) =
                    (self.map(Op::Abs, &[&quotient])?, self.map(Op::Sign, &[&quotient])?);
                let whole = self.map(Op::Floor, &[&size])?;
                self.map(Op::Mul, &[&whole, &sign])
            }
        }
    }

    fn fmod(&mut self, call: &Call) -> Result<String> {
        let (a, b) = (self.get(call, "self")?, self.get(call, "other")?);
        self.map_with(Op::Mod, &[&a, &b], &[("fmod", true.into())])
    }

    /// Small powers are spelt out, which keeps their terms and is far faster.
    fn power(&mut self, call: &Call) -> Result<String> {
        let x = self.get(call, "self")?;
        let exponent = if call.op == "rsqrt" { -0.5 } else { call.number("exponent", f64::NAN) };
        let positive = match exponent.abs() {
            0.5 => self.map(Op::Sqrt, &[&x])?,
            1.0 => x,
            2.0 => self.map(Op::Mul, &[&x, &x])?,
            3.0 => {
                let square = self.map(Op::Mul, &[&x, &x])?;
                self.map(Op::Mul, &[&square, &x])?
            }
            _ => {
                let exponent = self.beside(call.arg("exponent")?, call.result()?.dtype)?;
                return self.map(Op::Pow, &[&x, &exponent]);
            }
        };
        if exponent < 0.0 { self.map(Op::Reciprocal, &[&positive]) } else { Ok(positive) }
    }

    fn round(&mut self, call: &Call) -> Result<String> {
        let (x, factor) = (self.get(call, "self")?, 10f64.powf(call.number("decimals", 0.0)));
        if !self.dtype(&x).is_float() {
            return Ok(x);
        }
        let scaled = self.with_number(Op::Mul, &x, factor)?;
        let whole = self.map(Op::Round, &[&scaled])?;
        self.with_number(Op::Mul, &whole, factor.recip())
    }

    fn softplus(&mut self, call: &Call) -> Result<String> {
        let (x, beta) = (self.get(call, "self")?, call.number("beta", 1.0));
        let scaled = self.with_number(Op::Mul, &x, beta)?;
        let curved = self.map(Op::Softplus, &[&scaled])?;
        let curved = self.with_number(Op::Mul, &curved, beta.recip())?;
        let is_linear = self.with_number(Op::Greater, &scaled, call.number("threshold", 20.0))?;
        self.map(Op::Where, &[&is_linear, &x, &curved])
    }

    fn clamp(&mut self, call: &Call) -> Result<String> {
        let mut x = self.get(call, "self")?;
        for (name, op) in [("min", Op::Max), ("max", Op::Min)] {
            if let Some(bound) = call.optional(name) {
                let bound = self.beside(bound, call.result()?.dtype)?;
                x = self.map(op, &[&x, &bound])?;
            }
        }
        Ok(x)
    }

    fn select(&mut self, call: &Call) -> Result<String> {
        let names = if call.op == "where" {
            ["condition", "self", "other"]
        } else {
            ["mask", "value", "self"]
        };
        let condition = self.operand(call.arg(names[0])?, DType::Bool)?;
        let (then, otherwise) = (self.get(call, names[1])?, self.get(call, names[2])?);
        self.map(Op::Where, &[&condition, &then, &otherwise])
    }

    fn compare(&mut self, call: &Call, op: Op) -> Result<String> {
        let args =
            ["self", "other"].into_iter().filter_map(|name| call.optional(name)).collect_vec();
        let tensors = args
            .iter()
            .filter_map(|it| if let Arg::Tensor(it) = it { Some(it.dtype) } else { None });
        let has_fraction = args.len() == 1 || args.iter().any(|it| matches!(it, Arg::Float(_)));
        let widest = tensors.filter(|it| it.is_float()).max_by_key(|it| it.bits());
        let dtype = widest.unwrap_or(if has_fraction { DType::F32 } else { DType::I64 });
        let operands: Vec<_> = args.iter().map(|arg| self.beside(arg, dtype)).try_collect()?;
        require!(!operands.is_empty(), "it has no operand");
        let truth = self.map(op, &operands.iter().map(String::as_str).collect_vec())?;
        if call.op == "ne" { self.map(Op::Not, &[&truth]) } else { Ok(truth) }
    }

    fn shift(&mut self, call: &Call, direction: &str) -> Result<String> {
        let (x, amount) = (self.get(call, "self")?, self.get(call, "other")?);
        self.map_with(Op::BitShift, &[&x, &amount], &[("direction", direction.into())])
    }
}
