//! Rewrites that make a program cheaper to run.

mod attention;
mod epilogues;
mod layers;
mod maps;
mod matcher;

use crate::program::{Program, Value};
use crate::{Options, Pass};

type Rewrite = fn(&mut Program, &Readers);

const REWRITES: [(Pass, Rewrite); 5] = [
    (Pass::FuseLayers, layers::fuse),
    (Pass::FuseLayers, attention::fuse),
    (Pass::FuseEpilogues, epilogues::fuse),
    (Pass::FuseMaps, maps::fuse_into_sums),
    (Pass::FuseMaps, maps::fuse),
];

/// Applies the enabled passes. They may leave values that nothing reads.
pub(crate) fn apply(program: &mut Program, outputs: &[Value], options: &Options) {
    for (_, rewrite) in REWRITES.into_iter().filter(|&(pass, _)| options.uses(pass)) {
        let readers = Readers::count(program, outputs);
        rewrite(program, &readers);
    }
}

/// The values that some outputs need, and how many times each is read. Being an output counts as
/// once.
#[derive(Clone)]
pub(crate) struct Readers {
    counts: Vec<u32>,
    /// In the program's order.
    pub needed: Vec<Value>,
}

impl Readers {
    pub(crate) fn count(program: &Program, outputs: &[Value]) -> Readers {
        let (mut counts, mut needed) = (vec![0; program.len()], Vec::new());
        outputs.iter().for_each(|output| counts[output.index()] += 1);
        for value in program.values().rev() {
            if counts[value.index()] > 0 {
                needed.push(value);
                program[value].args.iter().for_each(|arg| counts[arg.index()] += 1);
            }
        }
        needed.reverse();
        Readers { counts, needed }
    }

    fn of(&self, value: Value) -> usize {
        self.counts[value.index()] as usize
    }
}
