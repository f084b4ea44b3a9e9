//! Tensors and allowed sets, with each element as a short text.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tensorproof_ir::{DType, Tensor, TensorType};
use tensorproof_reference::{Allowed, AllowedTensor, codec};

use super::scalars::Text;

/// Tensors of up to this many elements are given in decimal too.
const READABLE: usize = 64;

/// A tensor, in row-major order.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Values {
    dtype: Text<DType>,
    shape: Vec<usize>,
    /// Each element's bit pattern in hexadecimal.
    #[schemars(inner(regex(pattern = "^[0-9a-f]{1,16}$")))]
    bits: Vec<String>,
    /// The same elements in decimal, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decimal: Option<Vec<String>>,
}

/// The results allowed for a tensor, in row-major order.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sets {
    dtype: Text<DType>,
    shape: Vec<usize>,
    /// For each element, over bit patterns: `A`, `A|B`, `LOW..HIGH`, `LOW..HIGH|nan` or `*`.
    #[schemars(inner(regex(pattern = r"^(\*|[0-9a-f]+(\|[0-9a-f]+|\.\.[0-9a-f]+(\|nan)?)?)$")))]
    allowed: Vec<String>,
    /// The same sets in decimal, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decimal: Option<Vec<String>>,
}

/// Stands for a [`Tensor`] in a document, so that a fault in one is reported with its path.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Values", into = "Values")]
#[schemars(inline)]
pub(super) struct Stored(pub(super) Tensor);

/// The same for an [`AllowedTensor`].
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Sets", into = "Sets")]
#[schemars(inline)]
pub(super) struct StoredSets(pub(super) AllowedTensor);

impl From<Stored> for Values {
    fn from(Stored(tensor): Stored) -> Values {
        let (bits, decimal) = spell(&AllowedTensor::exactly(&tensor));
        Values { dtype: Text(tensor.dtype()), shape: tensor.shape().into(), bits, decimal }
    }
}

impl From<StoredSets> for Sets {
    fn from(StoredSets(sets): StoredSets) -> Sets {
        let (allowed, decimal) = spell(&sets);
        Sets { dtype: Text(sets.ty().dtype()), shape: sets.ty().shape().into(), allowed, decimal }
    }
}

impl TryFrom<Values> for Stored {
    type Error = String;

    fn try_from(Values { dtype, shape, bits, decimal }: Values) -> Result<Stored, String> {
        let ty = tensor_type(dtype.0, shape)?;
        let one_value = |(index, set)| match set {
            Allowed::Exactly(bits) => Ok(bits),
            _ => Err(format!("bits[{index}] must be one value")),
        };
        let elements = parse(&ty, "bits", &bits, decimal)?.into_iter().enumerate().map(one_value);
        let tensor = elements.process_results(|bits| Tensor::from_bits(ty, bits))?;
        tensor.map(Stored).map_err(|error| error.to_string())
    }
}

impl TryFrom<Sets> for StoredSets {
    type Error = String;

    fn try_from(Sets { dtype, shape, allowed, decimal }: Sets) -> Result<StoredSets, String> {
        let ty = tensor_type(dtype.0, shape)?;
        let sets = parse(&ty, "allowed", &allowed, decimal)?;
        AllowedTensor::new(ty, sets).map(StoredSets).map_err(|error| error.to_string())
    }
}

fn tensor_type(dtype: DType, shape: Vec<usize>) -> Result<TensorType, String> {
    TensorType::new(dtype, shape).map_err(|error| format!("shape: {error}"))
}

/// Each set in hexadecimal and, if there are few, in decimal.
fn spell(sets: &AllowedTensor) -> (Vec<String>, Option<Vec<String>>) {
    let (dtype, digits) = (sets.ty().dtype(), sets.ty().dtype().bits().div_ceil(4));
    let all = |number: &dyn Fn(u64) -> String| {
        let set = |&set: &Allowed| match set {
            Allowed::Exactly(only) => number(only),
            Allowed::Either(first, second) => format!("{}|{}", number(first), number(second)),
            Allowed::Between { low, high, nan } => {
                format!("{}..{}{}", number(low), number(high), if nan { "|nan" } else { "" })
            }
            Allowed::Anything => "*".into(),
        };
        sets.elements().iter().map(set).collect()
    };
    let is_readable = (1..=READABLE).contains(&sets.elements().len());
    let decimal = is_readable.then(|| all(&|bits| codec::describe(dtype, bits)));
    (all(&|bits| format!("{bits:0digits$x}")), decimal)
}

/// Reads the sets in `field`. Decimals that say otherwise are refused, so that editing them alone
/// cannot go unnoticed.
fn parse(
    ty: &TensorType,
    field: &str,
    texts: &[String],
    decimal: Option<Vec<String>>,
) -> Result<Vec<Allowed>, String> {
    let dtype = ty.dtype();
    for (field, count) in [(field, Some(texts.len())), ("decimal", decimal.as_ref().map(Vec::len))]
    {
        if let Some(count) = count.filter(|&count| count != ty.count()) {
            return Err(format!(
                "{field} has {count} elements, but shape {:?} has {}",
                ty.shape(),
                ty.count()
            ));
        }
    }
    let element = |(index, text): (usize, &String)| {
        let set = parse_set(text, |text| parse_hex(dtype, text)).filter(|set| is_sound(dtype, set));
        let set = set.ok_or_else(|| {
            format!("{field}[{index}] is '{text}', which is not {dtype} in hexadecimal")
        })?;
        match decimal.as_ref().map(|decimal| &decimal[index]) {
            Some(stated) if !agrees(dtype, stated, set) => Err(format!(
                "decimal[{index}] is '{stated}', but {field}[{index}] means {}; change both or delete decimal",
                set.describe(dtype)
            )),
            _ => Ok(set),
        }
    };
    texts.iter().enumerate().map(element).collect()
}

fn parse_set(text: &str, number: impl Fn(&str) -> Option<u64>) -> Option<Allowed> {
    if text == "*" {
        return Some(Allowed::Anything);
    }
    Some(if let Some((low, rest)) = text.split_once("..") {
        let high = rest.strip_suffix("|nan");
        Allowed::Between {
            low: number(low)?,
            high: number(high.unwrap_or(rest))?,
            nan: high.is_some(),
        }
    } else if let Some((first, second)) = text.split_once('|') {
        Allowed::Either(number(first)?, number(second)?)
    } else {
        Allowed::Exactly(number(text)?)
    })
}

/// Takes only the type's own number of digits, so that `1` is not read as a subnormal.
fn parse_hex(dtype: DType, text: &str) -> Option<u64> {
    let width = if dtype == DType::Bool { 1 } else { dtype.bits() as u32 };
    let is_hex =
        text.len() == dtype.bits().div_ceil(4) && text.bytes().all(|c| c.is_ascii_hexdigit());
    u64::from_str_radix(text, 16).ok().filter(|bits| is_hex && bits.unbounded_shr(width) == 0)
}

/// Whether a range's ends are numbers, the lesser first.
fn is_sound(dtype: DType, set: &Allowed) -> bool {
    let Allowed::Between { low, high, .. } = *set else { return true };
    let range = Allowed::Between { low, high, nan: false };
    range.contains(dtype, low) && range.contains(dtype, high)
}

fn agrees(dtype: DType, decimal: &str, set: Allowed) -> bool {
    let number = |text: &str| match text {
        "true" | "false" => Some((text == "true").into()),
        _ if dtype.is_float() => Some(codec::encode(dtype, text.parse().ok()?)),
        _ => Some(codec::encode_integer(dtype, text.parse().ok()?)),
    };
    let same = |stated, actual| Allowed::Exactly(actual).contains(dtype, stated);
    match (parse_set(decimal, number), set) {
        (Some(Allowed::Exactly(stated)), Allowed::Exactly(actual)) => same(stated, actual),
        (Some(Allowed::Either(a, b)), Allowed::Either(c, d)) => same(a, c) && same(b, d),
        (stated, _) => stated == Some(set),
    }
}
