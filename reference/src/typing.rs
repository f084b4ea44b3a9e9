//! The element types that a node may be given.

use tensorproof_ir::schema::{Presence, Schema};
use tensorproof_ir::{DType, Op, invalid, require};

use crate::Result;

/// Checks operand types against the op's signature, widened so that what takes one float type takes
/// all, and data that may be of one integer type may be of any.
pub(crate) fn check(op: Op, schema: &Schema, dtypes: &[Option<DType>]) -> Result<()> {
    let given = || dtypes.iter().enumerate().filter_map(|(index, dtype)| Some((index, (*dtype)?)));
    for (index, dtype) in given() {
        let this = schema.input(index).ok_or_else(|| invalid!("there are too many inputs"))?;
        let is_taken = this.dtypes.contains(&dtype) || is_extension(op, index, dtype);
        require!(is_taken, "input '{}' cannot be {dtype}", this.name);
        let mut earlier = given().take_while(|other| other.0 < index);
        let tied = earlier.find_map(|(index, dtype)| {
            schema.input(index).filter(|other| other.is_tied_to(this)).map(|other| (other, dtype))
        });
        if let Some((other, other_dtype)) = tied {
            let (first, second) = (other.name, this.name);
            require!(dtype == other_dtype, "inputs '{first}' and '{second}' differ in type");
        }
    }
    for (index, input) in schema.inputs.iter().enumerate() {
        let is_given = dtypes.get(index).is_some_and(Option::is_some);
        let is_optional = input.presence == Presence::Optional;
        require!(is_given || is_optional, "input '{}' is missing", input.name);
    }
    Ok(())
}

/// Whether we take `dtype` for input `index`, though this version of the op does not list it.
fn is_extension(op: Op, index: usize, dtype: DType) -> bool {
    let ever_listed = |class: &dyn Fn(DType) -> bool| {
        let mut versions = op.schemas().iter().filter_map(|schema| schema.input(index));
        versions.any(|parameter| parameter.dtypes.iter().any(|&listed| class(listed)))
    };
    match dtype {
        DType::Bool => matches!(op, Op::Add | Op::Mul) || ever_listed(&|listed| listed == dtype),
        DType::F8E8M0 => ever_listed(&|listed| listed == dtype),
        _ if dtype.is_float() => ever_listed(&DType::is_float),
        _ => {
            // Sizes and indices, which are `int32` or `int64` alone, stay so.
            let is_data = ever_listed(&|listed| !matches!(listed, DType::I32 | DType::I64));
            is_data && (ever_listed(&DType::is_integer) || op == Op::Sum)
        }
    }
}
