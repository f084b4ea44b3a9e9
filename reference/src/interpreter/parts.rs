//! Values that a caller derives from others, to judge only a part of a large graph's result.

use itertools::Itertools;
use tensorproof_ir::{DType, Datum, Result, Tensor, TensorType, invalid, require};

use super::Interpreter;
use crate::Leeway;
use crate::number::{Math, Origin};
use crate::value::Value;

impl Interpreter {
    /// Defines `name` as a tensor of type `ty`. Each of its elements is picked by the number of one
    /// of the `sources`, and a row-major position in that.
    pub fn pick(
        &mut self,
        name: &str,
        ty: TensorType,
        sources: &[&str],
        picks: &[(usize, usize)],
    ) -> Result<()> {
        let values: Vec<&Value> = sources.iter().map(|name| self.defined(name)).try_collect()?;
        let dtype = ty.dtype();
        require!(values.iter().all(|it| it.dtype() == dtype), "'{name}' is not made of {dtype}");
        let counts = values.iter().map(|value| value.count()).collect_vec();
        let is_inside = |&(source, at): &(usize, usize)| counts.get(source) > Some(&at);
        require!(picks.iter().all(is_inside), "'{name}' picks an element that does not exist");
        let value = match values.iter().map(|it| it.bits()).collect::<Option<Vec<_>>>() {
            Some(bits) if !dtype.is_packed() => {
                let bytes = bits.iter().map(|tensor| &tensor.bytes()[..]).collect_vec();
                let picked = match dtype.bytes_for(1) {
                    1 => picked_bytes::<1>(&bytes, picks),
                    2 => picked_bytes::<2>(&bytes, picks),
                    4 => picked_bytes::<4>(&bytes, picks),
                    _ => picked_bytes::<8>(&bytes, picks),
                };
                Tensor::from_bytes(ty, picked)?.into()
            }
            Some(bits) => {
                let picked = picks.iter().map(|&(source, at)| bits[source].bits_at(at));
                Tensor::from_bits(ty, picked)?.into()
            }
            None => {
                let picked = picks.iter().map(|&(source, at)| values[source].get(at));
                Value::new(dtype, ty.shape(), picked.collect())?
            }
        };
        self.derive(name, sources, value, None);
        Ok(())
    }

    /// Defines `name` as what the value `source` may become with this `leeway`.
    pub fn loosen(&mut self, name: &str, source: &str, leeway: Leeway) -> Result<()> {
        let value = self.defined(source)?;
        let math = Math::new(&self.rules, value.dtype());
        let sets = value.iter().map(|x| math.loosened(x, leeway)).collect();
        let value = Value::new(value.dtype(), value.shape(), sets)?;
        let held = if let Leeway::Rounded(dtype) = leeway { Some(dtype) } else { None };
        self.derive(name, &[source], value, held);
        Ok(())
    }

    fn defined(&self, name: &str) -> Result<&Value> {
        self.value(name).ok_or_else(|| invalid!("'{name}' is not a tensor").into())
    }

    fn derive(&mut self, name: &str, sources: &[&str], value: Value, held: Option<DType>) {
        if self.rules.profile.has_accelerator_sums() {
            let origins = sources.iter().map(|source| self.origin(source));
            let origin = Origin::of_terms(tensorproof_ir::Op::Concat, origins);
            self.origins.insert(name.into(), held.map_or(origin, |dtype| origin.held_in(dtype)));
        }
        self.budget.grant(value.count());
        self.values.insert(name.into(), Datum::Tensor(value));
    }
}

fn picked_bytes<const WIDTH: usize>(sources: &[&[u8]], picks: &[(usize, usize)]) -> Vec<u8> {
    let elements = sources.iter().map(|bytes| bytes.as_chunks::<WIDTH>().0).collect_vec();
    picks.iter().map(|&(source, at)| elements[source][at]).collect_vec().into_flattened()
}
