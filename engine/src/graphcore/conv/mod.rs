//! PopLibs' general convolution, its gradients, and sets of convolutions that run side by side.
//!
//! ```
//! use tensorproof_engine::graphcore::conv::{ConvArgs, ConvParams, Convolver, MultiConvOptions};
//! use tensorproof_ir::{DType, Tensor};
//!
//! let convolver = Convolver::default();
//! let params = ConvParams::new(DType::F32, 1, [4], [2], 1, 1, 1);
//! let mut flipped = params.clone();
//! flipped.kernel_transform.flip = vec![true];
//!
//! let x = convolver.create_input(&params, Tensor::new([1, 1, 4], vec![1.0f32, 2.0, 4.0, 8.0])?)?;
//! let w = convolver.create_weights(&params, Tensor::new([1, 1, 2], vec![-1.0f32, 1.0])?)?;
//! let set = [ConvArgs::new(&params, &x, &w), ConvArgs::new(&flipped, &x, &w)];
//! let options = MultiConvOptions::parse([("planType", "parallel")])?;
//! let results = convolver.multi_convolve(&set, &options)?;
//! assert_eq!(results[0].output.as_slice::<f32>()?, [1.0, 2.0, 4.0]);
//! assert_eq!(results[1].output.as_slice::<f32>()?, [-1.0, -2.0, -4.0]);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod gradients;
mod nodes;
mod operand;
mod plan;
mod sharing;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use itertools::Itertools;
use tensorproof_ir::{Result, Tensor, TensorView, require};
use tensorproof_kernels::Workers;

pub use self::operand::Operand;
pub use self::plan::ConvPlan;
use self::plan::Gradient;
pub use self::sharing::{Crew, MultiConvPlan};
pub use crate::lower::conv_params::{
    ConvOptions, ConvParams, MultiConvOptions, OutputTransform, PlanType, Transform,
};
use crate::session::PlanCache;
use crate::{CacheCounts, Options};

/// One convolution with its operands.
#[derive(Clone, Copy)]
pub struct ConvArgs<'a> {
    /// What to compute.
    pub params: &'a ConvParams,
    /// The input.
    pub input: &'a Operand,
    /// The weights. With one group, that axis may be left out.
    pub weights: &'a Operand,
    /// PopLibs' options.
    pub options: ConvOptions,
    /// Whether `weights` are those of the forward convolution that `params` is the
    /// [input gradient](ConvParams::input_gradient) of. Their two channel axes are then swapped,
    /// and each kernel axis is reversed.
    pub transpose_and_flip_weights: bool,
    /// For float8, the sums are multiplied by two to this power before they are rounded.
    pub log2_scale: Option<i32>,
}

impl<'a> ConvArgs<'a> {
    /// With default options, the weights as they are, and no scale.
    pub fn new(params: &'a ConvParams, input: &'a Operand, weights: &'a Operand) -> Self {
        let options = ConvOptions::default();
        ConvArgs {
            params,
            input,
            weights,
            options,
            transpose_and_flip_weights: false,
            log2_scale: None,
        }
    }
}

/// What a convolution gave.
#[derive(Clone, Debug)]
pub struct Convolved {
    /// The row-major result.
    pub output: Tensor,
    /// The time spent in layout transforms, if [asked for](ConvOptions::time_transforms).
    pub transform_time: Option<Duration>,
}

/// Plans convolutions, keeps the plans and runs them. Any number of threads may share one.
pub struct Convolver {
    options: Options,
    /// The canonical form of each spelling that was met lately.
    spellings: PlanCache<ConvParams, ConvParams>,
    plans: PlanCache<ConvParams, ConvPlan>,
}

impl Default for Convolver {
    fn default() -> Self {
        Convolver::new(&Options::default())
    }
}

impl Convolver {
    /// Starts with an empty planning cache.
    pub fn new(options: &Options) -> Convolver {
        let (spellings, plans) = Default::default();
        Convolver { options: options.clone(), spellings, plans }
    }

    /// Validates `params` and plans them, unless the cache has a plan for their canonical form.
    pub fn plan(&self, params: &ConvParams) -> Result<Arc<ConvPlan>> {
        let spell = || Ok((params.clone(), params.canonical()?));
        let canonical = &*self.spellings.find_or_make(|known| known == params, spell)?;
        let plan = || Ok((canonical.clone(), ConvPlan::new(canonical.clone(), &self.options)?));
        self.plans.find_or_make(|known| known == canonical, plan)
    }

    /// How often the planning cache had the plan. Each call here asks once for each convolution.
    pub fn plan_counts(&self) -> CacheCounts {
        self.plans.counts()
    }

    /// The row-major `input`, laid out in the [planned order](ConvPlan::input_order).
    pub fn create_input(&self, params: &ConvParams, input: Tensor) -> Result<Operand> {
        self.plan(params)?.lay_out_input(input)
    }

    /// The row-major `weights`, as an operand that keeps them packed and transformed as the planned
    /// kernel reads them, from their first use on. Any other operand is packed at each call.
    pub fn create_weights(&self, params: &ConvParams, weights: Tensor) -> Result<Operand> {
        self.plan(params)?.pack_weights(weights, &self.options)
    }

    /// Runs one convolution on all the threads.
    pub fn convolve(&self, args: &ConvArgs) -> Result<Convolved> {
        self.plan(args.params)?.convolve(args, &Workers::new(self.options.threads))
    }

    /// The gradient of the input, given that of the output. Both operands have the input's type.
    pub fn input_gradient(
        &self,
        params: &ConvParams,
        gradient: TensorView,
        weights: TensorView,
    ) -> Result<Tensor> {
        self.plan(params)?.gradient(Gradient::OfInput, [gradient, weights])
    }

    /// The gradient of the weights, given that of the output. Both operands have the input's type.
    pub fn weight_gradient(
        &self,
        params: &ConvParams,
        gradient: TensorView,
        input: TensorView,
    ) -> Result<Tensor> {
        self.plan(params)?.gradient(Gradient::OfWeights, [gradient, input])
    }

    /// How [`multi_convolve`](Self::multi_convolve) shares the threads among such convolutions.
    pub fn plan_multi<'a>(
        &self,
        set: impl IntoIterator<Item = &'a ConvParams>,
        options: &MultiConvOptions,
    ) -> Result<MultiConvPlan> {
        let cycles = set.into_iter().map(|params| Ok(self.plan(params)?.cycles()));
        Ok(MultiConvPlan::new(&cycles.collect::<Result<Vec<_>>>()?, options, &self.options))
    }

    /// Runs convolutions of any types and shapes. Every plan gives the same bits.
    pub fn multi_convolve(
        &self,
        set: &[ConvArgs],
        options: &MultiConvOptions,
    ) -> Result<Vec<Convolved>> {
        require!(
            options.plan_type == PlanType::Serial
                || set.iter().map(|args| args.options.time_transforms).all_equal(),
            "'insertTransformsCycleCountProgs' must be the same for all of a parallel plan"
        );
        let plans = set.iter().map(|args| self.plan(args.params)).collect::<Result<Vec<_>>>()?;
        let cycles: Vec<f64> = plans.iter().map(|plan| plan.cycles()).collect();
        let MultiConvPlan { crews, .. } = MultiConvPlan::new(&cycles, options, &self.options);
        let results: Vec<OnceLock<Result<Convolved>>> =
            set.iter().map(|_| OnceLock::new()).collect();
        Workers::new(crews.len()).for_each(crews.len(), |crew| {
            let workers = Workers::new(crews[crew].threads);
            for &at in &crews[crew].convolutions {
                results[at].get_or_init(|| plans[at].convolve(&set[at], &workers));
            }
        });
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}
