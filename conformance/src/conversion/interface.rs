//! The inputs and outputs of the two models, which must be the same but for their precision.

use itertools::Itertools;
use tensorproof_ir::{DType, Dim, Graph, Result, Tensor, TensorType, ValueInfo, require};

use super::noise;

/// Refuses two graphs whose inputs or outputs differ, and says how. Otherwise each size of an input
/// that only `after` fixes becomes fixed in `before`, so that inputs which fit one fit both.
pub fn reconcile(before: &mut Graph, after: &Graph) -> Result<()> {
    let inputs =
        |graph: &Graph| graph.inputs.iter().chain(graph.defaulted_inputs()).cloned().collect_vec();
    let required = |name: &str| before.inputs.iter().chain(&after.inputs).any(|it| it.name == name);
    let [ours, theirs] = [inputs(before), inputs(after)]
        .map(|all| all.into_iter().filter(|it| required(&it.name)).collect_vec());
    let differences = [
        differences("input", &ours, &theirs),
        differences("output", &before.outputs, &after.outputs),
    ]
    .concat();
    const SHOWN: usize = 6;
    let more = differences.len().checked_sub(SHOWN + 1).map(|n| format!("; and {} more", n + 1));
    let (some, more) = (differences.iter().take(SHOWN).format("; "), more.unwrap_or_default());
    require!(differences.is_empty(), "the models cannot be compared: {some}{more}");

    before.require_inputs(|name| after.inputs.iter().any(|input| input.name == name));
    for input in &mut before.inputs {
        let theirs = named(&after.inputs, &input.name).and_then(|it| it.shape.as_ref());
        for (dim, other) in input.shape.iter_mut().flatten().zip(theirs.into_iter().flatten()) {
            if let Dim::Fixed(_) = other {
                *dim = other.clone();
            }
        }
    }
    Ok(())
}

fn named<'a>(values: &'a [ValueInfo], name: &str) -> Option<&'a ValueInfo> {
    values.iter().find(|value| value.name == name)
}

fn differences(role: &str, before: &[ValueInfo], after: &[ValueInfo]) -> Vec<String> {
    let only = |model, value: &ValueInfo| {
        format!("only {model} has the {role} '{}' ({})", value.name, value.describe_type())
    };
    let changed = before.iter().filter_map(|old| match named(after, &old.name) {
        None => Some(only("BEFORE", old)),
        Some(new) => (!are_compatible(old, new)).then(|| retyped(role, old, new)),
    });
    let added = after.iter().filter(|new| named(before, &new.name).is_none());
    changed.chain(added.map(|new| only("AFTER", new))).collect()
}

fn retyped(role: &str, old: &ValueInfo, new: &ValueInfo) -> String {
    let (name, [old, new]) = (&old.name, [old, new].map(ValueInfo::describe_type));
    format!("the {role} '{name}' is {old} in BEFORE and {new} in AFTER")
}

fn are_compatible(a: &ValueInfo, b: &ValueInfo) -> bool {
    let is_index = |dtype: DType| dtype.is_integer() && dtype.bits() >= 32;
    let are_alike = |(a, b): (DType, DType)| {
        a == b || a.is_float() && b.is_float() || is_index(a) && is_index(b)
    };
    let clash = |dims: (&Dim, &Dim)| matches!(dims, (Dim::Fixed(a), Dim::Fixed(b)) if a != b);
    let fit = |(a, b): (&Vec<Dim>, &Vec<Dim>)| a.len() == b.len() && !a.iter().zip(b).any(clash);
    a.dtype.zip(b.dtype).is_none_or(are_alike)
        && a.shape.as_ref().zip(b.shape.as_ref()).is_none_or(fit)
        && a.unknown.is_some() == b.unknown.is_some()
}

/// A sentence on the inputs and outputs whose element type has changed, if any has.
pub(super) fn retypings(before: &Graph, after: &Graph) -> Option<String> {
    let roles =
        [("input", &before.inputs, &after.inputs), ("output", &before.outputs, &after.outputs)];
    let mut all = roles.into_iter().flat_map(|(role, old, new)| {
        let pairs = old.iter().filter_map(|old| Some((old, named(new, &old.name)?)));
        let is_retyped = |(old, new): &(&ValueInfo, &ValueInfo)| {
            old.dtype.zip(new.dtype).is_some_and(|(a, b)| a != b)
        };
        pairs.filter(is_retyped).map(move |(old, new)| retyped(role, old, new))
    });
    let first = all.next()?;
    Some(match all.count() {
        0 => format!("Values were converted: {first}."),
        more => format!("Values were converted: {first}, and {more} more differ so."),
    })
}

/// The `inputs` of `before`, in the order and the types that `after` takes.
pub(super) fn adapt(before: &Graph, inputs: &[Tensor], after: &mut Graph) -> Result<Vec<Tensor>> {
    let (given, needed) = (inputs.len(), before.inputs.len());
    require!(given == needed, "the model has {needed} inputs, but {given} were given");
    before.inputs.iter().zip(inputs).try_for_each(|(info, input)| info.check(input.ty()))?;
    after.require_inputs(|name| named(&before.inputs, name).is_some());
    let ordered = after.order_inputs(before.inputs.iter().map(|it| &it.name).zip(inputs))?;
    let adapt = |(info, input): (&ValueInfo, &Tensor)| {
        let ty = TensorType::new(info.dtype.unwrap_or(input.dtype()), input.shape())?;
        info.check(&ty).map(|()| noise::convert(input, &ty))
    };
    after.inputs.iter().zip(ordered).map(adapt).collect()
}
