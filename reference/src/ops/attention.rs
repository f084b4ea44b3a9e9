//! Scaled dot-product attention.

use itertools::Itertools;
use tensorproof_ir::{DType, invalid, require};

use super::movement::concat;
use super::product::rows;
use super::softmax::softmax;
use crate::Result;
use crate::call::Call;
use crate::number::{Function, Math, Row, Scalar};
use crate::shape::{self, broadcast_shape, flatten, for_each_index};
use crate::value::Value;

/// Input `index` as `[batch, heads, length, size]`, after the cache in input `past` if it is given.
fn heads(call: &Call, index: usize, count: &str, past: Option<usize>) -> Result<Value> {
    let x = call.input(index)?;
    let x = match *x.shape() {
        [_, _, _, _] if call.input(0)?.rank() == 4 => x.clone(),
        [batch, length, hidden] if call.input(0)?.rank() == 3 => {
            let count = call.positive(count)?;
            require!(hidden.is_multiple_of(count), "{hidden} features do not make {count} heads");
            call.transpose(&x.reshape(&[batch, length, count, hidden / count])?, &[0, 2, 1, 3])?
        }
        _ => return Err(invalid!("Q, K and V must all have rank 3 or all have rank 4")),
    };
    match past.and_then(|past| call.optional(past)) {
        Some(past) if past.rank() == 4 => concat(call, &[past, &x], 2),
        Some(_) => Err(invalid!("a cache must have rank 4")),
        None => Ok(x),
    }
}

/// What is added to each score: the mask, and minus infinity where a key is out of sight.
struct Bias {
    /// The mask, with rank 4.
    mask: Option<Value>,
    /// For each batch entry, the position of its first query and the number of its real keys.
    extents: Vec<(i128, i128)>,
    /// How far back and how far ahead a query sees.
    reach: (i128, i128),
}

impl Bias {
    fn new(call: &Call, scores: [usize; 4]) -> Result<Bias> {
        let [batch, heads, queries, keys] = scores;
        let mask = call.optional(3).map(|mask| {
            require!((1..=4).contains(&mask.rank()), "the mask cannot have rank {}", mask.rank());
            let shape = [&vec![1; 4 - mask.rank()], mask.shape()].concat();
            let fits = broadcast_shape([&shape[..3], &scores[..3]])? == [batch, heads, queries]
                && shape[3] <= keys.max(1);
            require!(fits, "the mask does not broadcast to {scores:?}");
            mask.reshape(&shape)
        });
        call.expect_shape(6, &[batch])?;
        require!(
            call.optional(6).is_none() || call.optional(4).is_none(),
            "'nonpad_kv_seqlen' excludes a cache"
        );
        let past = call.optional(4).map_or(0, |past| past.shape()[2]);
        let extents = match call.list("nonpad_kv_seqlen", 6)? {
            Some(lengths) => {
                require!(
                    lengths.iter().all(|length| (0..=keys as i64).contains(length)),
                    "'nonpad_kv_seqlen' is out of range"
                );
                lengths
                    .into_iter()
                    .map(|length| (i128::from(length) - queries as i128, length.into()))
                    .collect()
            }
            None => vec![(past as i128, keys as i128); batch],
        };
        let window = |name| match call.int(name, -1) {
            -1 => Ok(i128::MAX),
            size => shape::size(name, size).map(|size| size as i128),
        };
        let (back, ahead) = (window("left_window_size")?, window("right_window_size")?);
        let reach = (back, if call.flag("is_causal", false) { 0 } else { ahead });
        Ok(Bias { mask: mask.transpose()?, extents, reach })
    }

    fn at(&self, m: &Math, index: [usize; 4]) -> Scalar {
        let hidden = Scalar::from(f64::NEG_INFINITY);
        let ((offset, real_keys), key) = (self.extents[index[0]], index[3] as i128);
        let ahead = key - (offset + index[2] as i128);
        if key >= real_keys || -ahead > self.reach.0 || ahead > self.reach.1 {
            return hidden;
        }
        let Some(mask) = &self.mask else { return m.zero() };
        if mask.count() == 0 {
            return hidden;
        }
        let entry = mask
            .get(flatten(index.iter().zip(mask.shape()).map(|(i, size)| i % size), mask.shape()));
        let entry = if mask.dtype() == DType::Bool {
            entry.select(|| m.zero(), || hidden)
        } else {
            m.store(entry)
        };
        match mask.shape()[3] {
            length if index[3] < length => entry,
            // A single column is both short, and so padded, and one that broadcasts.
            1 => m.either(hidden, entry),
            _ => hidden,
        }
    }
}

pub(super) fn attention(call: &Call) -> Result<Vec<Value>> {
    let m = &call.math;
    require!(
        call.optional(4).is_some() == call.optional(5).is_some(),
        "the two caches must be given together"
    );
    let q = heads(call, 0, "q_num_heads", None)?;
    let (k, v) =
        (heads(call, 1, "kv_num_heads", Some(4))?, heads(call, 2, "kv_num_heads", Some(5))?);
    let [batch, q_heads, queries, size] = [0, 1, 2, 3].map(|axis| q.shape()[axis]);
    let (kv_heads, keys, v_size) = (k.shape()[1], k.shape()[2], v.shape()[3]);
    require!(
        k.shape() == [batch, kv_heads, keys, size] && v.shape()[..3] == k.shape()[..3],
        "Q, K and V do not match"
    );
    require!(
        kv_heads > 0 && q_heads.is_multiple_of(kv_heads),
        "{q_heads} query heads cannot share {kv_heads} key heads"
    );
    let (score_shape, y_shape) =
        ([batch, q_heads, queries, keys], [batch, q_heads, queries, v_size]);
    call.budget.reserve(&score_shape)?;
    call.budget.reserve(&y_shape)?;
    call.budget.spend(&score_shape, size + v_size)?;
    let bias = Bias::new(call, score_shape)?;
    let stage = call.int("qk_matmul_output_mode", 0);
    require!((0..4).contains(&stage), "'qk_matmul_output_mode' cannot be {stage}");
    let precise = m.of(call.node.dtype("softmax_precision")?.unwrap_or(m.dtype));
    require!(precise.is_float(), "'softmax_precision' cannot be {}", precise.dtype);
    let weighing = if v.dtype().bits() < m.dtype.bits() { m.of(v.dtype()) } else { *m };

    // Q and K may each be scaled by a root that was taken in `f32` and rounded to their type.
    let scale = call.node.float("scale").map_or((size as f64).sqrt().recip(), f64::from);
    let root = m.store(m.of(DType::F32).blur(scale.abs().sqrt().into(), 2.0));
    let signed_root = if scale < 0.0 { m.neg(root) } else { root };
    let softcap =
        Some(call.float("softcap", 0.0)).filter(|&cap| cap > 0.0).map(|cap| m.constant(cap));
    let capped = |x| {
        softcap.map_or(x, |cap| {
            m.store(m.mul(m.store(m.apply(Function::Tanh, m.store(m.div(x, cap)))), cap))
        })
    };
    let (q_rows, k_rows, v_columns) = (rows(call, &q, 3), rows(call, &k, 3), rows(call, &v, 2));
    let (mut y, mut shown) = (Vec::new(), Vec::new());
    for_each_index(&score_shape[..3], |index| {
        let query = &q_rows[flatten(index.iter().copied(), &score_shape)];
        let head = index[0] * kv_heads + index[1] / (q_heads / kv_heads);
        let score =
            |key| m.store(m.mul(m.store(m.mul(m.store(m.dot(query, key)), root)), signed_root));
        let scores = k_rows[head * keys..][..keys].iter().map(score).collect_vec();
        let capped = scores.iter().map(|&x| capped(x)).collect_vec();
        let biases =
            (0..keys).map(|key| bias.at(m, [index[0], index[1], index[2], key])).collect_vec();
        let is_hidden = |bias: &Scalar| bias.bounds().only() == Some(f64::NEG_INFINITY);
        let biased = |(&x, bias): (&Scalar, &Scalar)| {
            let sum = m.store(m.add(x, *bias));
            if is_hidden(bias) { m.either(sum, *bias) } else { sum }
        };
        let biased = capped.iter().zip(&biases).map(biased).collect_vec();
        let shares = match biases.iter().all(is_hidden) {
            true => vec![m.zero(); keys],
            false => {
                softmax(&precise, &biased.iter().map(|&x| precise.store(x.settled())).collect_vec())
            }
        };
        let weights: Row =
            shares.iter().map(|&x| weighing.store(m.store(precise.store(x)))).collect();
        let mixed = |column| m.either_zero(weighing.store(weighing.dot(&weights, column)));
        y.extend(v_columns[head * v_size..][..v_size].iter().map(mixed));
        if call.wants(3) {
            shown.extend(
                [scores, capped, biased, shares][stage as usize]
                    .iter()
                    .map(|&x| m.either_zero(precise.store(x))),
            );
        }
    });
    let mut y = call.result(m.dtype, &y_shape, y)?;
    if call.input(0)?.rank() == 3 {
        y = call.transpose(&y, &[0, 2, 1, 3])?.reshape(&[batch, queries, q_heads * v_size])?;
    }
    let shown = call.wants(3).then(|| call.result(m.dtype, &score_shape, shown)).transpose()?;
    Ok([y, k, v].into_iter().chain(shown).collect())
}
