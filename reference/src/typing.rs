//! The element types that a node may be given.

use tensorproof_ir::schema::Schema;
use tensorproof_ir::{DType, Op, invalid, require};

use crate::Result;

/// Checks operand types against the op's signature, widened so that what takes one float type takes
/// all, and data that may be of one integer type may be of any.
pub(crate) fn check(op: Op, schema: &Schema, dtypes: &[Option<DType>]) -> Result<()> {
    let parameter =
        |index| schema.input(index).ok_or_else(|| invalid!("there are too many inputs"));
    let given = || dtypes.iter().enumerate().filter_map(|(index, dtype)| Some((index, (*dtype)?)));
    for (index, dtype) in given() {
        let this = parameter(index)?;
        let is_taken = this.dtypes.contains(&dtype) || is_extension(op, index, dtype);
        require!(is_taken, "input '{}' cannot be {dtype}", this.name);
        for (other_index, other_dtype) in given().take_while(|other| other.0 < index) {
            let other = parameter(other_index)?;
            if other.is_tied_to(this) {
                require!(
                    dtype == other_dtype,
                    "inputs '{}' and '{}' differ in type",
                    other.name,
                    this.name
                );
                break;
            }
        }
    }
    Ok(())
}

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
