//! Names and numbers in a form that survives any JSON tool.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use tensorproof_ir::{DType, ErrorKind, Op};

/// A value that is written as the text it prints as.
#[derive(Clone, Copy)]
pub(super) struct Text<T>(pub(super) T);

/// What [`Text`] needs to know of its type.
pub(super) trait Spelled: Display + FromStr {
    /// Its name in the schema.
    const NAME: &str;
    /// What an error calls it.
    const WHAT: &str;
    fn schema() -> Schema;
}

impl Spelled for DType {
    const NAME: &str = "DType";
    const WHAT: &str = "an element type";
    fn schema() -> Schema {
        json_schema!({ "enum": DType::ALL.iter().map(DType::to_string).collect::<Vec<_>>() })
    }
}

impl Spelled for Op {
    const NAME: &str = "Op";
    const WHAT: &str = "a known op";
    fn schema() -> Schema {
        json_schema!({ "type": "string" })
    }
}

impl Spelled for ErrorKind {
    const NAME: &str = "ErrorKind";
    const WHAT: &str = "a kind of error";
    fn schema() -> Schema {
        json_schema!({ "enum": ["invalid", "unsupported", "too-large"] })
    }
}

impl<T: Spelled> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0)
    }
}

impl<'a, T: Spelled> Deserialize<'a> for Text<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        text.parse().map(Text).map_err(|_| D::Error::custom(format!("'{text}' is not {}", T::WHAT)))
    }
}

impl<T: Spelled> JsonSchema for Text<T> {
    fn schema_name() -> Cow<'static, str> {
        T::NAME.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }
}

/// A number that is quoted unless a finite double holds it, since many readers have nothing else.
#[derive(Clone, Copy)]
pub(super) struct Number<T>(pub(super) T);

pub(super) trait Numeric: Spelled + Copy {
    /// The value as a JSON number, if every reader gets it back unchanged.
    fn portable(self) -> Option<Value>;
}

macro_rules! integers {
    ($($type:ty: $name:literal, $what:literal, $pattern:literal;)*) => {$(
        impl Spelled for $type {
            const NAME: &str = $name;
            const WHAT: &str = $what;
            fn schema() -> Schema {
                json_schema!({ "type": ["integer", "string"], "pattern": $pattern })
            }
        }

        impl Numeric for $type {
            fn portable(self) -> Option<Value> {
                (self.abs_diff(0) < 1 << f64::MANTISSA_DIGITS).then(|| self.into())
            }
        }
    )*};
}

integers! {
    i64: "Integer", "a 64-bit integer", "^-?[0-9]+$";
    u64: "Seed", "a seed", "^[0-9]+$";
}

impl Spelled for f32 {
    const NAME: &str = "Float";
    const WHAT: &str = "a number";
    fn schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "pattern": "^(-?inf|NaN|-0)$" })
    }
}

impl Numeric for f32 {
    fn portable(self) -> Option<Value> {
        let is_negative_zero = self == 0.0 && self.is_sign_negative();
        (self.is_finite() && !is_negative_zero).then(|| f64::from(self).into())
    }
}

impl<T: Numeric> Serialize for Number<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.portable().unwrap_or_else(|| self.0.to_string().into()).serialize(to)
    }
}

impl<'a, T: Numeric> Deserialize<'a> for Number<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let number = value.as_str().map_or_else(|| value.to_string().parse(), str::parse);
        number.map(Number).map_err(|_| D::Error::custom(format!("{value} is not {}", T::WHAT)))
    }
}

impl<T: Numeric> JsonSchema for Number<T> {
    fn schema_name() -> Cow<'static, str> {
        T::NAME.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }
}
