//! Gives an expression's constants their types, and spells it as nodes.

use rustc_hash::FxHashMap;
use tensorproof_ir::{
    DType, Error, Function, GraphBuilder, Model, Op, Result, Tensor, TensorType, require,
};

use super::{Expr, Term, arg};
use crate::build::broadcast_shapes;
use crate::graphcore::graphs::{integers, model_of};
use crate::program::concrete;

/// Bounds the depth of recursion.
const MAX_TERMS: u64 = 2048;

impl Expr {
    /// A model that computes this from arguments of these types, for any runtime that knows the
    /// `tensorproof` domain. The result has the shape that all the arguments broadcast to.
    ///
    /// With a `destination`, the result is broadcast to that too, and an expression of nothing but
    /// constants takes its type.
    pub fn model(
        &self,
        arguments: &[TensorType],
        destination: Option<&TensorType>,
    ) -> Result<Model> {
        let shape = broadcast_shapes(arguments.iter().chain(destination).map(TensorType::shape))?;
        let is_read = |(_, at): &(_, usize)| self.terms.contains(&Term::Argument(*at));
        let read = arguments.iter().zip(0..).filter(is_read);
        let fills_shape = broadcast_shapes(read.map(|(ty, _)| ty.shape()))? == shape;
        let scaling = self.as_half_scaling(arguments);
        model_of(arguments, |graph, names| {
            let dtypes = arguments.iter().map(TensorType::dtype);
            let arguments: Vec<_> = names.iter().copied().zip(dtypes).collect();
            let expr = scaling.as_ref().unwrap_or(self);
            let result = expr.write(graph, &arguments, destination.map(TensorType::dtype))?;
            if fills_shape {
                return Ok(result);
            }
            let shape = graph.constant(Tensor::vector(integers(&concrete(&shape))));
            Ok(graph.op(Op::Expand, [result, shape]))
        })
    }

    /// Adds the nodes that compute this from values of `graph`, each given with its type.
    pub fn add_to(&self, graph: &mut GraphBuilder, arguments: &[(&str, DType)]) -> Result<String> {
        self.write(graph, arguments, None)
    }

    /// The one mix of types that PopLibs allows is a bare product of `f16` and a single `f32`.
    fn as_half_scaling(&self, arguments: &[TensorType]) -> Option<Expr> {
        let [Term::Argument(a), Term::Argument(b), Term::Apply(Function::Multiply, _)] =
            self.terms[..]
        else {
            return None;
        };
        let (half, single) = [(a, b), (b, a)].into_iter().find(|&(half, single)| {
            arguments.get(half).is_some_and(|ty| ty.dtype() == DType::F16)
                && arguments
                    .get(single)
                    .is_some_and(|ty| (ty.dtype(), ty.count()) == (DType::F32, 1))
        })?;
        Some((arg(half).cast(DType::F32) * arg(single)).cast(DType::F16))
    }

    fn write(
        &self,
        graph: &mut GraphBuilder,
        arguments: &[(&str, DType)],
        wanted: Option<DType>,
    ) -> Result<String> {
        Error::check_limit("the size of an expression", self.terms.len() as u128, MAX_TERMS)?;
        let (terms, types) = (&self.terms, self.term_types(arguments)?);
        let mut writer = Writer { graph, terms, arguments, types, written: FxHashMap::default() };
        Ok(writer.term(terms.len() - 1, wanted))
    }

    /// The type of each term, as [`Writer::types`] has them.
    fn term_types(&self, arguments: &[(&str, DType)]) -> Result<Vec<Option<DType>>> {
        let mut types: Vec<Option<DType>> = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            types.push(match term {
                Term::Argument(at) => {
                    let count = arguments.len();
                    require!(*at < count, "there is no argument {at} among {count}");
                    Some(arguments[*at].1)
                }
                Term::Constant(_) => None,
                Term::Cast(_, to) => Some(*to),
                Term::Apply(function, _) if gives_bool(*function) => Some(DType::Bool),
                Term::Apply(function, operands) => {
                    let (data, condition) = split(*function, operands);
                    // A choice between constants, made by data, keeps their literal type.
                    let is_data = condition.iter().any(|&at| types[at].is_some());
                    let literal =
                        || data.first().filter(|_| is_data).map(|&at| self.literal_type(at));
                    data.iter().find_map(|&at| types[at]).or_else(literal)
                }
            });
        }
        Ok(types)
    }

    /// The type of the first literal in a term that is made of constants.
    fn literal_type(&self, mut term: usize) -> DType {
        loop {
            match &self.terms[term] {
                Term::Constant(tensor) => return tensor.dtype(),
                Term::Apply(_, operands) if !operands.is_empty() => term = operands[0],
                _ => return DType::Bool,
            }
        }
    }
}

struct Writer<'a> {
    graph: &'a mut GraphBuilder,
    terms: &'a [Term],
    arguments: &'a [(&'a str, DType)],
    /// Nothing for a term that is made of constants, and takes its type from where it is used.
    types: Vec<Option<DType>>,
    written: FxHashMap<(usize, Option<DType>), String>,
}

impl Writer<'_> {
    /// Constants that are `wanted` in no type keep their own.
    fn term(&mut self, term: usize, wanted: Option<DType>) -> String {
        let wanted = wanted.filter(|_| self.types[term].is_none());
        if let Some(name) = self.written.get(&(term, wanted)) {
            return name.clone();
        }
        let name = match &self.terms[term] {
            Term::Argument(position) => self.arguments[*position].0.into(),
            Term::Constant(tensor) => {
                let literal = self.graph.constant(tensor.clone());
                match wanted.filter(|&dtype| dtype != tensor.dtype()) {
                    Some(dtype) => self.cast(&literal, dtype),
                    None => literal,
                }
            }
            Term::Cast(operand, to) => {
                let operand = self.term(*operand, None);
                self.cast(&operand, *to)
            }
            Term::Apply(function, operands) => {
                let (data, condition) = split(*function, operands);
                let dtype = data.iter().find_map(|&at| self.types[at]).or(wanted);
                let mut inputs: Vec<String> = data.iter().map(|&at| self.term(at, dtype)).collect();
                inputs.extend(condition.iter().map(|&at| self.term(at, None)));
                let node = self.graph.node(Op::Elementwise, inputs);
                node.with("function", function.to_string()).output()
            }
        };
        self.written.insert((term, wanted), name.clone());
        name
    }

    fn cast(&mut self, x: &str, to: DType) -> String {
        self.graph.node(Op::Cast, [x]).with("to", to).output()
    }
}

/// The operands that share a type, and the condition if there is one.
fn split(function: Function, operands: &[usize]) -> (&[usize], &[usize]) {
    let select = operands.split_at_checked(2).filter(|_| function == Function::Select);
    select.unwrap_or((operands, &[]))
}

fn gives_bool(function: Function) -> bool {
    use Function::*;
    matches!(function, IsFinite | IsInf | IsNan | Equal | NotEqual)
        || matches!(function, GreaterThan | GreaterThanEqual | LessThan | LessThanEqual)
}
