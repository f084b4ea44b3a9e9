//! Turning reads and writes of storages into steps that change nothing in place.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Result, invalid, require};

use super::build::Builder;
use super::trace::Place;
use crate::kernel::reference::{Layout, strides};
use crate::kernel::selection::Selection;

/// What has been written to one storage.
pub(super) struct Storage {
    /// The first fills it, and each later one changes a part.
    writes: Vec<(Place, String)>,
    /// Once there are several: for each element, its last write and its position in that.
    owners: Vec<(u32, u32)>,
}

impl Place {
    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn positions(&self) -> Vec<usize> {
        Selection::whole(&self.shape).positions(self.offset, &self.strides)
    }

    fn is_within(&self, count: usize) -> bool {
        let reach = |(&size, &stride): (&usize, &isize)| {
            size.saturating_sub(1).checked_mul(stride.try_into().ok()?)
        };
        let last = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(reach)
            .try_fold(self.offset, |sum, it| sum.checked_add(it?));
        self.shape.len() == self.strides.len()
            && (self.count() == 0 || last.is_some_and(|it| it < count))
    }

    /// Its axes in the order in which they lie in memory, if it has no gaps.
    fn dense_order(&self) -> Option<Vec<usize>> {
        let order = (0..self.shape.len()).sorted_by_key(|&axis| -self.strides[axis]).collect_vec();
        let dense = strides(&order.iter().map(|&axis| self.shape[axis]).collect_vec());
        let fits = |(&axis, stride): (&usize, isize)| {
            self.shape[axis] == 1 || self.strides[axis] == stride
        };
        (self.count() == 0 || self.offset == 0 && order.iter().zip(dense).all(fits))
            .then_some(order)
    }
}

impl Builder {
    pub(super) fn write(&mut self, place: &Place, value: String) -> Result<()> {
        require!(place.shape.len() == place.strides.len(), "a tensor lacks strides");
        let value = self.reshape(&value, &place.shape)?;
        let count = self.storages.get(&place.storage).map(|it| it.writes[0].0.count());
        if place.dense_order().is_some() && count.is_none_or(|count| count == place.count()) {
            let storage = Storage { writes: vec![(place.clone(), value)], owners: Vec::new() };
            self.storages.insert(place.storage, storage);
            return Ok(());
        }
        let storage = self
            .storages
            .get_mut(&place.storage)
            .filter(|_| count.is_some_and(|it| place.is_within(it)));
        let Storage { writes, owners } =
            storage.ok_or_else(|| invalid!("a write misses its storage"))?;
        writes.push((place.clone(), value));
        let first = if owners.is_empty() { 0 } else { writes.len() - 1 };
        owners.resize(writes[0].0.count(), (0, 0));
        for (number, (place, _)) in writes.iter().enumerate().skip(first) {
            for (own, position) in place.positions().into_iter().enumerate() {
                owners[position] = (number as u32, own as u32);
            }
        }
        Ok(())
    }

    pub(super) fn read(&mut self, place: &Place) -> Result<String> {
        let storage =
            self.storages.get(&place.storage).filter(|it| place.is_within(it.writes[0].0.count()));
        let Storage { writes, owners } =
            storage.ok_or_else(|| invalid!("a read misses its storage"))?;
        let (written, value) = writes.last().cloned().expect("there is a first");
        if written == *place {
            return Ok(value);
        }
        if owners.is_empty() {
            let order = written.dense_order().expect("the first write is dense");
            let in_memory = self.transpose(&value, &order)?;
            return self.view(&in_memory, &place.shape, place.offset, place.strides.clone());
        }
        let (mut sources, mut numbers) = (Vec::new(), FxHashMap::default());
        let pick = |position: usize| {
            let (write, own) = owners[position];
            let number = numbers.entry(write).or_insert_with(|| {
                sources.push(writes[write as usize].1.clone());
                sources.len() as u32 - 1
            });
            (*number, own)
        };
        let layout = Layout::Listed(place.positions().into_iter().map(pick).collect());
        self.moved(sources, self.dtype(&value), &place.shape, layout)
    }
}
