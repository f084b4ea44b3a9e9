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

/// What `outputs` need of `program`, after the enabled passes.
pub(crate) fn apply(
    program: &Program,
    outputs: &[Value],
    options: &Options,
) -> (Program, Vec<Value>) {
    let (mut program, mut outputs) = program.extract(outputs);
    for (_, rewrite) in REWRITES.into_iter().filter(|&(pass, _)| options.uses(pass)) {
        let readers = Readers::count(&program, &outputs);
        rewrite(&mut program, &readers);
        (program, outputs) = program.extract(&outputs);
    }
    (program, outputs)
}

/// How many times each value is read. Being an output counts as once.
struct Readers(Vec<usize>);

impl Readers {
    fn count(program: &Program, outputs: &[Value]) -> Readers {
        let mut counts = vec![0; program.len()];
        let args = program.values().flat_map(|value| &program[value].args);
        args.chain(outputs).for_each(|value| counts[value.index()] += 1);
        Readers(counts)
    }

    fn of(&self, value: Value) -> usize {
        self.0[value.index()]
    }
}
