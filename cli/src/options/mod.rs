//! Arguments that several subcommands take.

mod backend;
mod model;
mod results;
mod values;

pub(crate) use self::backend::BackendArgs;
pub(crate) use self::model::{InputArgs, ModelArgs, SessionArgs};
pub(crate) use self::results::ReportArgs;
pub(crate) use self::values::{assignment, dtype, opsets, profile_change, seconds};
