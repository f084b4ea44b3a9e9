//! A node's attributes, with their defaults and their checks.

use itertools::Itertools;
use tensorproof_ir::{invalid, require};

use super::Call;
use crate::{Result, shape};

impl Call<'_> {
    pub(crate) fn int(&self, name: &str, default: i64) -> i64 {
        self.node.int(name).unwrap_or(default)
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> bool {
        self.node.flag(name).unwrap_or(default)
    }

    /// An attribute that picks one of two modes, and is invalid unless it is 0 or 1.
    pub(crate) fn switch(&self, name: &str) -> Result<bool> {
        let value = self.int(name, 0);
        require!(value == 0 || value == 1, "'{name}' must be 0 or 1, not {value}");
        Ok(value == 1)
    }

    pub(crate) fn float(&self, name: &str, default: f32) -> f32 {
        self.node.float(name).unwrap_or(default)
    }

    /// An attribute that must not be negative, and is 0 by default.
    pub(crate) fn size(&self, name: &str) -> Result<usize> {
        shape::size(&format!("'{name}'"), self.int(name, 0))
    }

    /// An attribute that must be given and be at least 1.
    pub(crate) fn positive(&self, name: &str) -> Result<usize> {
        let value = self.node.int(name).ok_or_else(|| invalid!("'{name}' is missing"))?;
        require!(value >= 1, "'{name}' must be positive, not {value}");
        shape::size(name, value)
    }

    /// A [positive](Call::positive) attribute that may be left out.
    pub(crate) fn positive_or(&self, name: &str, default: usize) -> Result<usize> {
        if self.node.int(name).is_some() { self.positive(name) } else { Ok(default) }
    }

    /// An attribute of `count` numbers, none below `least`, which is also what each defaults to.
    pub(crate) fn per_axis(&self, name: &str, count: usize, least: i64) -> Result<Vec<i128>> {
        let given = self.node.ints(name).map_or_else(|| vec![least; count], Vec::from);
        let is_valid = given.len() == count && given.iter().all(|&entry| entry >= least);
        require!(is_valid, "'{name}' must be {count} numbers from {least} up, not {given:?}");
        Ok(given.into_iter().map(i128::from).collect())
    }

    /// The attribute `axis`, among the axes of the first input.
    pub(crate) fn axis(&self, default: i64) -> Result<usize> {
        shape::axis(self.int("axis", default), self.input(0)?.rank())
    }

    /// What the text attribute `name` stands for among `options`. The first is the default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let given = self.node.string(name).unwrap_or(options[0].0);
        let names = || options.iter().map(|option| option.0).join(", ");
        let found = options.iter().find(|option| option.0 == given).map(|option| option.1);
        found.ok_or_else(|| invalid!("'{name}' is '{given}', not one of {}", names()))
    }
}
