//! A model's inputs, from files.

use std::path::Path;

use rustc_hash::FxHashSet;
use tensorproof_ir::{Graph, Result, Tensor};

use super::{Format, read_tensors};

/// Reads `graph`'s inputs from files, and puts them in its order.
///
/// Tensors are matched by name. Those that have none of their own, a `.npy` file's or those that
/// `numpy.savez` calls `arr_0` and so on, fill the remaining inputs in turn.
pub fn read_inputs(paths: &[impl AsRef<Path>], graph: &Graph) -> Result<Vec<Tensor>> {
    graph.order_inputs(read_feeds(paths, graph)?)
}

/// As [`read_inputs`], but the files may also hold optional inputs, which join `graph`'s inputs.
pub fn bind_inputs(paths: &[impl AsRef<Path>], graph: &mut Graph) -> Result<Vec<Tensor>> {
    let feeds = read_feeds(paths, graph)?;
    let fed: FxHashSet<&str> = feeds.iter().map(|(name, _)| name.as_str()).collect();
    graph.require_inputs(|name| fed.contains(name));
    graph.order_inputs(feeds)
}

fn read_feeds(paths: &[impl AsRef<Path>], graph: &Graph) -> Result<Vec<(String, Tensor)>> {
    let inputs = graph.inputs.iter().chain(graph.defaulted_inputs());
    let inputs: FxHashSet<&str> = inputs.map(|input| &*input.name).collect();
    let (mut named, mut unnamed) = (Vec::new(), Vec::new());
    for path in paths {
        let stem = path.as_ref().file_stem().unwrap_or_default();
        let is_lone = matches!(Format::of(path)?, Format::Npy | Format::Pb);
        for (index, (name, tensor)) in read_tensors(path)?.into_iter().enumerate() {
            let is_made_up = (is_lone && stem == &*name) || name == format!("arr_{index}");
            let is_unnamed = is_made_up && !inputs.contains(&*name);
            let list = if is_unnamed { &mut unnamed } else { &mut named };
            list.push((name, tensor));
        }
    }
    let taken: FxHashSet<&str> = named.iter().map(|(name, _)| name.as_str()).collect();
    let open = graph.inputs.iter().filter(|input| !taken.contains(&*input.name));
    for ((name, _), input) in unnamed.iter_mut().zip(open) {
        name.clone_from(&input.name);
    }
    Ok(named.into_iter().chain(unnamed).collect())
}
