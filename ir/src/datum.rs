//! Sequences and optionals of tensors.

/// What one of a graph's values holds, where `T` stands for a tensor. An optional that has an
/// element is that element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum<T> {
    /// One tensor.
    Tensor(T),
    /// Tensors of one element type, whose shapes may differ.
    Sequence(Vec<T>),
    /// An optional without an element.
    Absent,
}

impl<T> Datum<T> {
    /// The tensors that this holds, in order.
    pub fn tensors(&self) -> &[T] {
        match self {
            Datum::Tensor(tensor) => std::slice::from_ref(tensor),
            Datum::Sequence(tensors) => tensors,
            Datum::Absent => &[],
        }
    }

    /// As [`Datum::tensors`], by value.
    pub fn into_tensors(self) -> impl Iterator<Item = T> {
        let (only, many) = match self {
            Datum::Tensor(tensor) => (Some(tensor), Vec::new()),
            Datum::Sequence(tensors) => (None, tensors),
            Datum::Absent => (None, Vec::new()),
        };
        only.into_iter().chain(many)
    }

    /// The same arrangement of `f` of each tensor.
    pub fn map<'a, U>(&'a self, mut f: impl FnMut(&'a T) -> U) -> Datum<U> {
        let Ok(mapped) = self.try_map(|tensor| Ok::<_, std::convert::Infallible>(f(tensor)));
        mapped
    }

    /// As [`Datum::map`], up to the first error.
    pub fn try_map<'a, U, E>(
        &'a self,
        mut f: impl FnMut(&'a T) -> Result<U, E>,
    ) -> Result<Datum<U>, E> {
        Ok(match self {
            Datum::Tensor(tensor) => Datum::Tensor(f(tensor)?),
            Datum::Sequence(all) => Datum::Sequence(all.iter().map(f).collect::<Result<_, _>>()?),
            Datum::Absent => Datum::Absent,
        })
    }

    /// What messages call this sort of value.
    pub fn kind(&self) -> &'static str {
        match self {
            Datum::Tensor(_) => "a tensor",
            Datum::Sequence(_) => "a sequence",
            Datum::Absent => "an empty optional",
        }
    }
}
