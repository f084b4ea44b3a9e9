//! What the engine has lowered for some sizes must serve others only where lowering would agree.

use tensorproof_conformance::{Case, Source, Target};
use tensorproof_engine::{Options, Session, interruptible};
use tensorproof_ir::{DType, Dim, ErrorKind, Model, Tensor, TensorType};

use super::sample;

/// `inputs` with another size on every axis that has a chosen one, and perhaps in fed lists too.
fn resized(inputs: &[Tensor], source: &Source) -> Option<Vec<Tensor>> {
    let sizes: Vec<usize> = inputs.iter().flat_map(Tensor::shape).copied().collect();
    let old = *sizes.get(source.below(sizes.len().max(1)))?;
    let new = [old + 1, old + 2, 2 * old, old.saturating_sub(1), old / 2, 2][source.below(6)];
    let changes_lists = source.below(2) == 0;
    let resize = |input: &Tensor| {
        let shape = input.shape().iter().map(|&size| if size == old { new } else { size });
        let ty = TensorType::new(input.dtype(), shape.collect::<Vec<_>>()).ok()?;
        let is_list = changes_lists && input.dtype() == DType::I64;
        let changed = |bits| if is_list && bits == old as u64 { new as u64 } else { bits };
        let bits = input.bits().map(changed).cycle().chain(std::iter::repeat(0)).take(ty.count());
        Tensor::from_bits(ty, bits).ok()
    };
    inputs.iter().map(resize).collect()
}

fn with_free_sizes(mut model: Model) -> Model {
    let dims = model.graph.inputs.iter_mut().flat_map(|input| input.shape.iter_mut().flatten());
    dims.for_each(|dim| *dim = Dim::Unknown);
    model
}

#[test]
fn earlier_sizes_leave_no_trace_in_a_result() {
    let (options, mut shared) = (Options { threads: 1, ..Options::default() }, 0);
    let rounds = std::env::var("ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    for (seed, (name, Case { model, runs })) in sample(&Target::default(), rounds).enumerate() {
        let is_large = runs[0].iter().map(Tensor::count).sum::<usize>() > 4096;
        if is_large || model.graph.nodes.iter().any(|node| node.op.is_random()) {
            continue;
        }
        let (model, source) = (with_free_sizes(model), Source::from_seed(seed as u64));
        let session = || Session::new(model.clone(), &options);
        let Ok(seasoned) = session() else { continue };
        let others = (0..3).filter_map(|_| resized(&runs[0], &source));
        for inputs in others.chain([runs[0].clone()]) {
            let outcome = |session: &Session| -> Result<_, ErrorKind> {
                // A loop's count may be among the lists that changed.
                let turns = std::cell::Cell::new(0);
                let has_run_long = move || turns.replace(turns.get() + 1) > 1000;
                interruptible(has_run_long, || session.run(&inputs)).map_err(|error| error.kind())
            };
            let before = seasoned.template_counts().hits;
            assert_eq!(outcome(&seasoned), outcome(&session().unwrap()), "{name}, on {inputs:?}");
            shared += seasoned.template_counts().hits - before;
        }
    }
    assert!(shared > 1000 * rounds, "only {shared} plans came from an earlier one's template");
}
