//! Sorting rows, and searching sorted ones.

use tensorproof_ir::{Error, OpError};

use super::Run;

pub(super) fn search(run: &Run, output: &mut [u8]) {
    let (steps, samples) = (run.arg::<f64>(0), run.arg::<f64>(1));
    let ([_, length], [_, per_row]) = (run.sizes(0), run.sizes(1));
    run.for_each_task::<i64>(output, |first, found| {
        for (at, found) in (first..).zip(found) {
            let row = &steps[at / per_row * length..][..length];
            found[0] = row.partition_point(|&step| step <= samples[at]) as i64;
        }
    });
}

pub(super) fn sort_rows(run: &Run, output: &mut [i64]) -> Result<(), OpError> {
    let (x, [rows, length]) = (run.arg::<i64>(0), run.sizes(0));
    // A row's first element goes along with it, and decides most comparisons.
    let mut keyed: Vec<[i64; 2]> =
        bytemuck::try_zeroed_vec(rows).map_err(|()| Error::OutOfMemory { bytes: 16 * rows })?;
    keyed.iter_mut().enumerate().for_each(|(row, key)| *key = [x[row * length], row as i64]);
    keyed.sort_by_key(|key| key[0]);
    if length > 1 {
        for tied in keyed.chunk_by_mut(|a, b| a[0] == b[0]) {
            tied.sort_by_key(|key| &x[key[1] as usize * length..][..length]);
        }
    }
    output.iter_mut().zip(keyed).for_each(|(position, key)| *position = key[1]);
    Ok(())
}
