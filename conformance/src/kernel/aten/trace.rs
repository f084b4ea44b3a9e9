//! A trace, as the Python package writes it.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Deserializer};
use tensorproof_ir::{DType, Result, invalid};

#[derive(Deserialize)]
pub(super) struct Trace {
    pub(super) inputs: Vec<Place>,
    pub(super) calls: Vec<Call>,
    pub(super) outputs: Vec<Place>,
}

/// Where a tensor's elements lie. Strides and offset count elements.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub(super) struct Place {
    pub(super) storage: usize,
    #[serde(deserialize_with = "numpy_name")]
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<isize>,
    pub(super) offset: usize,
}

fn numpy_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    let name = String::deserialize(deserializer)?;
    let unknown = || serde::de::Error::custom(format!("no tensor can hold {name}"));
    DType::from_numpy_name(&name).ok_or_else(unknown)
}

/// A call of an op, named without its overload. One that works in place has its operand as a result.
#[derive(Deserialize)]
pub(super) struct Call {
    pub(super) op: String,
    /// By their names in the op's schema. What is `None` is left out.
    args: BTreeMap<String, Arg>,
    pub(super) results: Vec<Place>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Arg {
    Tensor(Place),
    Int(i64),
    /// The bits of an `f64`, since JSON has no infinity.
    Float(u64),
    Text(String),
    List(Vec<Arg>),
}

impl Arg {
    pub(super) fn number(&self) -> Option<f64> {
        match *self {
            Arg::Int(n) => Some(n as f64),
            Arg::Float(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}

impl Call {
    pub(super) fn optional(&self, name: &str) -> Option<&Arg> {
        self.args.get(name)
    }

    pub(super) fn arg(&self, name: &str) -> Result<&Arg> {
        self.optional(name).ok_or_else(|| invalid!("'{name}' is missing").into())
    }

    pub(super) fn place(&self, name: &str) -> Result<&Place> {
        match self.arg(name)? {
            Arg::Tensor(place) => Ok(place),
            _ => Err(invalid!("'{name}' is no tensor").into()),
        }
    }

    pub(super) fn result(&self) -> Result<&Place> {
        self.results.first().ok_or_else(|| invalid!("it has no result").into())
    }

    pub(super) fn number(&self, name: &str, default: f64) -> f64 {
        self.optional(name).and_then(Arg::number).unwrap_or(default)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.number(name, 0.0) != 0.0
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        if let Arg::Text(text) = self.optional(name)? { Some(text) } else { None }
    }

    /// The items of a list, or a lone item.
    pub(super) fn list(&self, name: &str) -> &[Arg] {
        match self.optional(name) {
            Some(Arg::List(items)) => items,
            Some(item) => std::slice::from_ref(item),
            None => &[],
        }
    }

    pub(super) fn ints(&self, name: &str) -> Vec<i64> {
        self.list(name).iter().filter_map(Arg::number).map(|n| n as i64).collect()
    }

    /// The axes that `name` lists of a tensor of `rank`, or all if it lists none.
    pub(super) fn axes(&self, name: &str, rank: usize) -> Vec<usize> {
        let given = self.ints(name);
        match given.is_empty() || rank == 0 {
            true => (0..rank).collect(),
            false => given.iter().map(|it| it.rem_euclid(rank as i64) as usize).sorted().collect(),
        }
    }

    /// The axis that `dim` names.
    pub(super) fn axis(&self, rank: usize) -> usize {
        self.axes("dim", rank).first().copied().unwrap_or(0)
    }
}
