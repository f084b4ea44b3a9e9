//! Faults of the kinds that runtimes have shipped.

mod attributes;
pub(crate) mod history;
mod optimisers;
mod precision;
mod shapes;
mod state;
mod values;

use crate::runtime::Quirk;

pub(crate) const ALL: [&[Quirk]; 6] =
    [values::ALL, shapes::ALL, attributes::ALL, optimisers::ALL, state::ALL, precision::ALL];
