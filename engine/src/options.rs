//! What can be varied about how the engine runs.

use std::num::NonZero;
use std::sync::LazyLock;

use strum::{Display, EnumString, VariantArray};

use tensorproof_kernels::{Config, ForkGuard, Isa};

/// How a [`Session`](crate::Session) plans and runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The threads that share one run, the caller's included. Results do not depend on it.
    pub threads: usize,
    /// The vector instructions to use.
    pub isa: Isa,
    /// The optimisations to apply.
    pub passes: Passes,
    /// The least work worth giving to a thread, counted in elements of a simple element-wise op.
    /// Results do not depend on it; tests lower it so that small tensors are split and tiled too.
    pub task_size: usize,
}

impl Options {
    /// The most threads that one run may use.
    pub const MAX_THREADS: usize = 1024;

    /// Whether `pass` is enabled.
    pub fn uses(&self, pass: Pass) -> bool {
        self.passes.contains(pass)
    }

    pub(crate) fn kernel_config(&self) -> Config {
        let Options { threads, isa, task_size, .. } = *self;
        let threads = threads.clamp(1, Self::MAX_THREADS);
        Config { threads, isa, task_size, winograd: self.uses(Pass::Winograd) }
    }
}

/// Every core, the best instructions that the CPU has, and the [usual passes](Passes::default).
impl Default for Options {
    fn default() -> Self {
        // Asking reads the control group's files, which is slow beside planning a small graph.
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let _no_fork = ForkGuard::new();
        let threads = CORES.min(Self::MAX_THREADS);
        Options { threads, isa: Isa::best(), passes: Passes::default(), task_size: 8192 }
    }
}

/// An optimisation that can be turned on or off. Each parses from its name, such as `fuse-maps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Pass {
    /// Computes what depends only on constants once, while planning.
    Fold,
    /// Drops ops that only copy their input. PopART calls it `PostNRepl`.
    #[strum(to_string = "remove-copies", serialize = "PostNRepl")]
    RemoveCopies,
    /// Runs neighbouring element-wise ops in one pass over memory.
    FuseMaps,
    /// Applies biases, residuals and clamps as a product or convolution stores its result.
    FuseEpilogues,
    /// Recognises layers that an exporter spelled out, such as layer normalisation.
    FuseLayers,
    /// Lets products and convolutions read narrow operands without widening them first.
    NarrowOperands,
    /// Uses Winograd's algorithm for the convolutions where it is faster. It is off by default,
    /// because an output's error then depends on inputs outside its window.
    Winograd,
    /// Gives the memory of a dead tensor to a later one.
    ReuseBuffers,
    /// Keeps the plan for each set of input shapes.
    CachePlans,
}

impl Pass {
    /// Every pass.
    pub const ALL: &[Pass] = Self::VARIANTS;
}

/// A set of [`Pass`]es.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Passes(u32);

impl Passes {
    /// Every pass, even one that trades accuracy for speed.
    pub fn all() -> Passes {
        Pass::ALL.iter().copied().collect()
    }

    /// No pass.
    pub fn none() -> Passes {
        Passes(0)
    }

    /// This set and `pass`.
    pub fn with(self, pass: Pass) -> Passes {
        Passes(self.0 | 1 << pass as u32)
    }

    /// This set less `pass`.
    pub fn without(self, pass: Pass) -> Passes {
        Passes(self.0 & !(1 << pass as u32))
    }

    /// Whether `pass` is in this set.
    pub fn contains(self, pass: Pass) -> bool {
        self.with(pass) == self
    }
}

/// Every pass that costs no accuracy, which is all but [`Pass::Winograd`].
impl Default for Passes {
    fn default() -> Self {
        Passes::all().without(Pass::Winograd)
    }
}

impl FromIterator<Pass> for Passes {
    fn from_iter<I: IntoIterator<Item = Pass>>(passes: I) -> Self {
        passes.into_iter().fold(Passes::none(), Passes::with)
    }
}
