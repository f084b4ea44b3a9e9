//! How a batch of products is shared among tasks. It never changes the order of a sum.

use std::ops::Range;

use crate::schedule::{Schedule, share};

/// One dimension of the work, which is cut only at multiples of `unit`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dimension {
    pub size: usize,
    pub unit: usize,
}

impl Dimension {
    fn units(self) -> usize {
        self.size.div_ceil(self.unit)
    }

    fn largest(self, parts: usize) -> usize {
        (self.units().div_ceil(parts) * self.unit).min(self.size)
    }
}

/// What a task spends on reading or preparing its part of the right factor, counted as so many more
/// rows, and on its part of the left, counted as more columns.
#[derive(Clone, Copy)]
pub(crate) struct Overheads {
    pub rows: usize,
    pub columns: usize,
}

/// Cuts the batch, the rows and the columns each into some parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split([(Dimension, usize); 3]);

impl Split {
    /// A task with `r` rows and `c` columns costs `(r + overheads.rows) * (c + overheads.columns)`
    /// times `depth` multiplications. A batch whose results are interleaved is cut last.
    pub(crate) fn new(
        schedule: &Schedule,
        (batch, is_interleaved): (usize, bool),
        [rows, columns]: [Dimension; 2],
        depth: usize,
        overheads: Overheads,
    ) -> Split {
        /// The multiplications that take as long as one simple element.
        const PER_ELEMENT: usize = 16;
        let cost = |r: usize, c: usize| (r + overheads.rows).saturating_mul(c + overheads.columns);
        let units = batch * rows.units() * columns.units();
        let work = cost(rows.size, columns.size).saturating_mul(depth + PER_ELEMENT) / PER_ELEMENT;
        let per_unit = work.div_ceil(rows.units() * columns.units());
        let tasks = units.div_ceil(schedule.items_per_task(units, per_unit));

        let wanted = if is_interleaved { tasks.div_ceil(rows.units()) } else { tasks };
        let (batch_parts, threads) = (batch.min(wanted), schedule.config.threads);
        let each = tasks.div_ceil(batch_parts);
        let grids = (1..=each.min(rows.units())).flat_map(|down| {
            (1..=(each / down).min(columns.units())).map(move |across| (down, across))
        });
        let time = |&(down, across): &(usize, usize)| {
            let count = batch_parts * down * across;
            let each = cost(rows.largest(down), columns.largest(across)) as f64;
            // A thread that starts late or runs slowly delays the end by part of one task.
            each * (count.div_ceil(threads) as f64 + 0.25)
        };
        let (down, across) = grids.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or((1, 1));
        Split([(Dimension { size: batch, unit: 1 }, batch_parts), (rows, down), (columns, across)])
    }

    pub(crate) fn tasks(&self) -> usize {
        self.0.iter().map(|(_, parts)| parts).product()
    }

    /// The matrices, rows and columns of a task.
    pub(crate) fn ranges(&self, mut task: usize) -> [Range<usize>; 3] {
        let mut ranges = self.0.map(|(dimension, _)| 0..dimension.size);
        for (range, &(dimension, parts)) in ranges.iter_mut().zip(&self.0).rev() {
            if parts > 1 {
                let units = share(dimension.units(), task % parts, parts);
                *range =
                    units.start * dimension.unit..dimension.size.min(units.end * dimension.unit);
                task /= parts;
            }
        }
        ranges
    }
}

/// Cuts `range` into nearly equal pieces of at most `most`, which is a multiple of `unit`.
pub(crate) fn pieces(
    range: Range<usize>,
    most: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let len = if range.len() <= most {
        most
    } else {
        range.len().div_ceil(range.len().div_ceil(most)).next_multiple_of(unit)
    };
    let piece = move |start: usize| (start < range.end).then(|| start..range.end.min(start + len));
    std::iter::successors(piece(range.start), move |last| piece(last.end))
}
