//! Scaled dot-product attention.

use std::iter::zip;

use itertools::Itertools;
use tensorproof_ir::{DType, invalid, require};

use super::movement::concat;
use super::product::rows;
use super::softmax::softmax;
use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Math, Row, Scalar};
use crate::shape::{broadcast_shape, flatten, for_each_index, with_rank};
use crate::value::Value;

// The positions of the inputs.
const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const MASK: usize = 3;
const PAST_KEY: usize = 4;
const PAST_VALUE: usize = 5;
const REAL_KEYS: usize = 6;

pub(super) fn attention(call: &Call) -> Result<Vec<Value>> {
    let (past_key, past_value) = (call.optional(PAST_KEY), call.optional(PAST_VALUE));
    require!(past_key.is_some() == past_value.is_some(), "the two caches must be given together");
    let q = by_head(call, Q, "q_num_heads")?;
    let k = after_cache(call, past_key, by_head(call, K, "kv_num_heads")?)?;
    let v = after_cache(call, past_value, by_head(call, V, "kv_num_heads")?)?;

    let [batch, q_heads, queries, size] = [0, 1, 2, 3].map(|axis| q.shape()[axis]);
    let (kv_heads, keys, v_size) = (k.shape()[1], k.shape()[2], v.shape()[3]);
    let fits = k.shape() == [batch, kv_heads, keys, size] && v.shape()[..3] == k.shape()[..3];
    require!(fits, "Q, K and V do not match");
    let shares_evenly = kv_heads > 0 && q_heads.is_multiple_of(kv_heads);
    require!(shares_evenly, "{q_heads} query heads cannot share {kv_heads} key heads");
    let score_shape = [batch, q_heads, queries, keys];
    let y_shape = [batch, q_heads, queries, v_size];
    call.budget.reserve(&score_shape)?;
    call.budget.reserve(&y_shape)?;
    call.budget.spend(&score_shape, size + v_size)?;

    let bias = Bias::new(call, score_shape)?;
    let shown_stage = call.int("qk_matmul_output_mode", 0);
    require!((0..4).contains(&shown_stage), "'qk_matmul_output_mode' cannot be {shown_stage}");
    let formula = Formula::new(call, call.node.float("scale"), size, v.dtype())?;
    let (q_rows, k_rows, v_columns) = (rows(call, &q, 3), rows(call, &k, 3), rows(call, &v, 2));
    let (mut y, mut shown) = (Vec::new(), Vec::new());
    for_each_index(&score_shape[..3], |index| {
        let query = &q_rows[flatten(index, &score_shape)];
        let head = index[0] * kv_heads + index[1] / (q_heads / kv_heads);
        let bias = |key| bias.at(&call.math, [index[0], index[1], index[2], key]);
        let biases = (0..keys).map(bias).collect_vec();
        let stages = formula.stages(query, &k_rows[head * keys..][..keys], &biases);
        let [.., shares] = &stages;
        y.extend(formula.mix(shares, &v_columns[head * v_size..][..v_size]));
        if call.wants(3) {
            let stored = |&x| call.math.either_zero(formula.softmax.store(x));
            shown.extend(stages[shown_stage as usize].iter().map(stored));
        }
    });

    let dtype = call.math.dtype;
    let mut y = call.result(dtype, &y_shape, y)?;
    if call.input(Q)?.rank() == 3 {
        y = call.transpose(&y, &[0, 2, 1, 3])?.reshape(&[batch, queries, q_heads * v_size])?;
    }
    let shown = call.wants(3).then(|| call.result(dtype, &score_shape, shown)).transpose()?;
    Ok([y, k, v].into_iter().chain(shown).collect())
}

/// Input `index` as `[batch, heads, length, size]`. The attribute `count` has the number of heads.
fn by_head(call: &Call, index: usize, count: &str) -> Result<Value> {
    let x = call.input(index)?;
    match (call.input(Q)?.rank(), x.shape()) {
        (4, [_, _, _, _]) => Ok(x.clone()),
        (3, [_, _, _]) => split_heads(call, x, call.positive(count)?),
        _ => Err(invalid!("Q, K and V must all have rank 3 or all have rank 4")),
    }
}

/// `[batch, length, hidden]` as `[batch, heads, length, size]`.
pub(super) fn split_heads(call: &Call, x: &Value, count: usize) -> Result<Value> {
    let &[batch, length, hidden] = x.shape() else {
        return Err(invalid!("{} is not a batch of sequences", x.ty()));
    };
    require!(hidden.is_multiple_of(count), "{hidden} features do not make {count} heads");
    call.transpose(&x.reshape(&[batch, length, count, hidden / count])?, &[0, 2, 1, 3])
}

pub(super) fn after_cache(call: &Call, past: Option<&Value>, present: Value) -> Result<Value> {
    let Some(past) = past else { return Ok(present) };
    require!(past.rank() == 4, "a cache must have rank 4");
    concat(call, &[past, &present], 2)
}

/// `softmax(cap(q * K^T * scale) + bias) * V` for one query. Any step may be stored.
pub(super) struct Formula<'a> {
    m: Math<'a>,
    softmax: Math<'a>,
    /// The narrower of the types of Q and V, in which the values are mixed.
    mixing: Math<'a>,
    /// Two factors whose product is the scale.
    roots: [Scalar; 2],
    softcap: Option<Scalar>,
}

impl<'a> Formula<'a> {
    pub(super) fn new(
        call: &Call<'a>,
        scale: Option<f32>,
        head_size: usize,
        v_dtype: DType,
    ) -> Result<Self> {
        let m = call.math;
        let softmax = m.of(call.node.dtype("softmax_precision")?.unwrap_or(m.dtype));
        require!(softmax.is_float(), "'softmax_precision' cannot be {}", softmax.dtype);
        let mixing = if v_dtype.bits() < m.dtype.bits() { m.of(v_dtype) } else { m };
        // Q and K may each be scaled by a root that was taken in `f32` and rounded to their type.
        let scale = scale.map_or((head_size as f64).sqrt().recip(), f64::from);
        let root = m.store(m.of(DType::F32).blur(scale.abs().sqrt().into(), 2.0));
        let roots = [root, if scale < 0.0 { m.neg(root) } else { root }];
        let softcap = call.node.float("softcap").filter(|&cap| cap > 0.0);
        Ok(Formula { m, softmax, mixing, roots, softcap: softcap.map(|cap| m.constant(cap)) })
    }

    /// The scores as they are after scaling, capping, adding the bias, and the softmax.
    fn stages(&self, query: &Row, keys: &[Row], biases: &[Scalar]) -> [Vec<Scalar>; 4] {
        let scaled = keys.iter().map(|key| self.score(query, key)).collect_vec();
        let capped = scaled.iter().map(|&x| self.cap(x)).collect_vec();
        let biased = zip(&capped, biases).map(|(&x, &bias)| self.add_bias(x, bias)).collect_vec();
        let shares = if biases.iter().copied().all(is_hidden) {
            vec![self.m.zero(); keys.len()]
        } else {
            let m = &self.softmax;
            softmax(m, &biased.iter().map(|x| m.store(x.settled())).collect_vec())
        };
        [scaled, capped, biased, shares]
    }

    pub(super) fn score(&self, query: &Row, key: &Row) -> Scalar {
        let m = &self.m;
        self.roots.iter().fold(m.store(m.dot(query, key)), |x, &root| m.store(m.mul(x, root)))
    }

    pub(super) fn cap(&self, x: Scalar) -> Scalar {
        let (m, Some(cap)) = (&self.m, self.softcap) else { return x };
        let squashed = m.store(m.apply(Elementary::Tanh, m.store(m.div(x, cap))));
        m.store(m.mul(squashed, cap))
    }

    /// The score of a hidden key need not be computed, and so may hide a NaN.
    pub(super) fn add_bias(&self, x: Scalar, bias: Scalar) -> Scalar {
        let sum = self.m.store(self.m.add(x, bias));
        if is_hidden(bias) { self.m.either(sum, bias) } else { sum }
    }

    pub(super) fn mix(&self, shares: &[Scalar], columns: &[Row]) -> Vec<Scalar> {
        let Formula { m, softmax, mixing, .. } = self;
        let weights: Row =
            shares.iter().map(|&x| mixing.store(m.store(softmax.store(x)))).collect();
        let mixed = |column| m.either_zero(mixing.store(mixing.dot(&weights, column)));
        columns.iter().map(mixed).collect()
    }
}

fn is_hidden(bias: Scalar) -> bool {
    bias.bounds().only() == Some(f64::NEG_INFINITY)
}

/// What is added to each score: the mask, and minus infinity where a key is out of sight.
struct Bias {
    /// The mask, with rank 4.
    mask: Option<Value>,
    /// For each batch entry, the position of its first query and the number of its real keys.
    extents: Vec<(i128, i128)>,
    /// How far back a query sees.
    back: i128,
    /// How far ahead.
    ahead: i128,
}

impl Bias {
    fn new(call: &Call, scores: [usize; 4]) -> Result<Bias> {
        let mask = call.optional(MASK).map(|mask| Bias::mask(mask, scores)).transpose()?;
        let window = |name| match call.int(name, -1) {
            -1 => Ok(i128::MAX),
            _ => call.size(name).map(|size| size as i128),
        };
        let (back, ahead) = (window("left_window_size")?, window("right_window_size")?);
        let ahead = if call.flag("is_causal", false) { 0 } else { ahead };
        Ok(Bias { mask, extents: Bias::extents(call, scores)?, back, ahead })
    }

    fn mask(given: &Value, scores: [usize; 4]) -> Result<Value> {
        require!((1..=4).contains(&given.rank()), "the mask cannot have rank {}", given.rank());
        let shape = with_rank(given.shape(), 4);
        let broadcasts = broadcast_shape([&shape[..3], &scores[..3]])? == scores[..3];
        let fits = broadcasts && shape[3] <= scores[3].max(1);
        require!(fits, "the mask does not broadcast to {scores:?}");
        given.reshape(&shape)
    }

    fn extents(call: &Call, [batch, _, queries, keys]: [usize; 4]) -> Result<Vec<(i128, i128)>> {
        call.expect_shape(REAL_KEYS, &[batch])?;
        let past = call.optional(PAST_KEY).map(|past| past.shape()[2] as i128);
        let Some(lengths) = call.list("nonpad_kv_seqlen", REAL_KEYS)? else {
            return Ok(vec![(past.unwrap_or(0), keys as i128); batch]);
        };
        require!(past.is_none(), "'nonpad_kv_seqlen' excludes a cache");
        let fits = |length: &i64| (0..=keys as i64).contains(length);
        require!(lengths.iter().all(fits), "'nonpad_kv_seqlen' is out of range");
        Ok(lengths.into_iter().map(i128::from).map(|n| (n - queries as i128, n)).collect())
    }

    fn at(&self, m: &Math, index: [usize; 4]) -> Scalar {
        let [entry, _, query, key] = index;
        let hidden = Scalar::from(f64::NEG_INFINITY);
        let (first_query, real_keys) = self.extents[entry];
        let distance = key as i128 - (first_query + query as i128);
        if key as i128 >= real_keys || !(-self.back..=self.ahead).contains(&distance) {
            return hidden;
        }
        let Some(mask) = &self.mask else { return m.zero() };
        if mask.count() == 0 {
            return hidden;
        }
        let repeated = zip(index, mask.shape()).map(|(i, size)| i % size);
        let given = mask.get(flatten(repeated, mask.shape()));
        let bias = match mask.dtype() {
            DType::Bool => given.select(|| m.zero(), || hidden),
            _ => m.store(given),
        };
        match mask.shape()[3] {
            length if key < length => bias,
            // A single column is both short, and so padded, and one that broadcasts.
            1 => m.either(hidden, bias),
            _ => hidden,
        }
    }
}
