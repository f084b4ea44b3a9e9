//! How the convolutions of a set share the threads.

use itertools::{Itertools, izip};
use tensorproof_ir::Result;
use tensorproof_kernels::conv_estimate;

use super::{ConvParams, MultiConvOptions, PlanType, Transform};
use crate::Options;
use crate::program::Dims;

/// Who runs each convolution of a set. Crews work side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MultiConvPlan {
    /// Each convolution's share of the work tiles. One that has all the threads has all the tiles.
    pub tiles: Vec<usize>,
    /// A serial plan has just one.
    pub crews: Vec<Crew>,
}

/// Threads that run some of the convolutions, one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crew {
    /// How many there are.
    pub threads: usize,
    /// The positions of the convolutions in their set.
    pub convolutions: Vec<usize>,
}

impl ConvParams {
    /// For canonical parameters: about how many cycles one thread takes, and the order of the
    /// input's axes that the fastest kernel reads.
    pub(crate) fn estimate(&self, options: &Options) -> Result<(f64, Dims)> {
        /// Per element that is converted or filled, and per run of a plan.
        const ELEMENT: f64 = 0.25;
        const RUN: f64 = 500.0;
        let rank = 2 + self.field.len();
        let fixed = RUN + ELEMENT * self.output()?.count() as f64;
        if self.is_all_zero() {
            return Ok((fixed, (0..rank).collect()));
        }
        let (convolution, field) = self.core()?;
        let Transform { truncation_lower, truncation_upper, .. } = &self.input_transform;
        let [channels, filters] = [self.in_channels, self.out_channels].map(|n| n * self.groups);
        let mut input = vec![self.batch, channels];
        input.extend(
            izip!(&self.field, truncation_lower, truncation_upper).map(|(n, a, b)| n - a - b),
        );
        input.resize(2 + field.len(), 1);
        let mut weights = vec![filters, self.in_channels];
        weights.extend(convolution.windows.iter().map(|window| window.size));
        let output = [&[self.batch, filters], &field[..]].concat();
        let (cycles, mut order) =
            conv_estimate(&options.kernel_config(), &convolution, &input, &weights, &output);
        order.retain(|axis| *axis < rank);
        Ok((fixed + cycles, order))
    }
}

impl MultiConvPlan {
    /// The work tiles that each thread brings.
    pub const TILES_PER_THREAD: usize = 256;

    /// Shares the threads among convolutions that each take so many `cycles` on one.
    pub(crate) fn new(cycles: &[f64], set: &MultiConvOptions, options: &Options) -> MultiConvPlan {
        let (count, threads) = (cycles.len(), options.threads.clamp(1, Options::MAX_THREADS));
        let all_tiles = threads * Self::TILES_PER_THREAD;
        let together = Crew { threads, convolutions: (0..count).collect() };
        let model = Timing { cycles, grain: options.task_size.max(1) as f64 };
        let limit = model.of(&together) * (1.0 + f64::from(set.cycle_back_off));
        let serial = MultiConvPlan { tiles: vec![all_tiles; count], crews: vec![together] };
        if set.plan_type == PlanType::Serial || threads == 1 || !(2..=all_tiles).contains(&count) {
            return serial;
        }
        let reserved = set.reserved_tiles.clamp(1, all_tiles / count);
        let per_cycle = (all_tiles - reserved * count) as f64 / cycles.iter().sum::<f64>();
        let tiles: Vec<usize> =
            cycles.iter().map(|c| reserved + (c * per_cycle) as usize).collect();
        let crews = model.crews(&tiles, threads);
        let slowest = crews.iter().map(|crew| model.of(crew)).fold(0.0, f64::max);
        if slowest + model.grain <= limit { MultiConvPlan { tiles, crews } } else { serial }
    }
}

/// Estimates how long a crew takes.
struct Timing<'a> {
    cycles: &'a [f64],
    /// The least work worth a thread, which is about what it costs to hand work over.
    grain: f64,
}

impl Timing<'_> {
    fn of(&self, crew: &Crew) -> f64 {
        let time = |cycles: f64| cycles.min(cycles / crew.threads as f64 + self.grain);
        crew.convolutions.iter().map(|&position| time(self.cycles[position])).sum()
    }

    /// A convolution with the tiles of whole threads has those threads. The others, largest first,
    /// each go to the crew that would finish it soonest.
    fn crews(&self, tiles: &[usize], threads: usize) -> Vec<Crew> {
        let whole = |position: usize| tiles[position] / MultiConvPlan::TILES_PER_THREAD;
        let by_size =
            (0..tiles.len()).sorted_by(|&a, &b| self.cycles[b].total_cmp(&self.cycles[a]));
        let (large, small): (Vec<usize>, Vec<usize>) = by_size.partition(|&at| whole(at) > 0);
        let mut crews: Vec<Crew> =
            large.iter().map(|&at| Crew { threads: whole(at), convolutions: vec![at] }).collect();
        let mut idle = threads - crews.iter().map(|crew| crew.threads).sum::<usize>();
        for position in small {
            if idle > 0 {
                idle -= 1;
                crews.push(Crew { threads: 1, convolutions: vec![] });
            }
            let soonest = crews.iter_mut().min_by(|a, b| self.of(a).total_cmp(&self.of(b)));
            soonest.into_iter().for_each(|crew| crew.convolutions.push(position));
        }
        for _ in 0..idle {
            let latest = crews.iter_mut().max_by(|a, b| self.of(a).total_cmp(&self.of(b)));
            latest.into_iter().for_each(|crew| crew.threads += 1);
        }
        crews
    }
}
