//! Wrong results that other projects have fixed, each with the trigger that it had there. A name
//! ends with the commit, pull request or issue.

mod conditions;
mod fifth;
mod first;
mod fourth;
mod second;
mod third;

use crate::runtime::Quirk;

/// Five draws of twenty.
pub(crate) const DRAWS: [&[Quirk]; 5] =
    [first::ALL, second::ALL, third::ALL, fourth::ALL, fifth::ALL];
