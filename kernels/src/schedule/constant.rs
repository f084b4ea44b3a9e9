//! Tensors that are known while binding, and the packed forms that kernels prepare of them.
//!
//! A weight and its packed form would take twice the memory, yet a later shape may call for the
//! weight again, or for another form of it. So a large constant frees its bytes once a packed form
//! holds them all, and rebuilds them from that form if they are ever asked for. It then keeps them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tensorproof_ir::{OpError, Tensor, TensorType};

use crate::runtime::ForkSafeMutex;

/// Freeing less than a few pages gains nothing.
const SMALL_BYTES: usize = 16 << 10;
/// A weight has a form for few rows and one for many, and perhaps the same again transposed.
const MOST_PACKINGS: usize = 4;

/// A tensor, and an identity that stands for its data. Clones share both.
#[derive(Clone)]
pub struct Constant(Arc<Shared>);

#[derive(Debug)]
pub(super) struct WeakConstant(Weak<Shared>);

struct Shared {
    identity: u64,
    ty: TensorType,
    /// The data once more, if it is small, to be read without the lock.
    small: Option<Arc<Tensor>>,
    state: ForkSafeMutex<State>,
}

struct State {
    data: Data,
    packings: Vec<Constant>,
    /// The outcome of each test of the data, by its name.
    facts: SmallVec<[(&'static str, bool); 1]>,
}

type Unpack = dyn Fn() -> Result<Tensor, OpError> + Send + Sync;

enum Data {
    Releasable(Arc<Tensor>),
    /// It is small, or it has had to be rebuilt.
    Pinned(Arc<Tensor>),
    Released(Box<Unpack>),
}

impl Constant {
    /// Constants that meet in one [`ConstantCache`](super::ConstantCache) may have the same
    /// `identity` only if they have the same bytes.
    pub fn new(tensor: Tensor, identity: u64) -> Constant {
        let (ty, tensor) = (tensor.ty().clone(), Arc::new(tensor));
        let small = (tensor.bytes().len() <= SMALL_BYTES).then(|| tensor.clone());
        let data = if small.is_some() { Data::Pinned(tensor) } else { Data::Releasable(tensor) };
        let state = ForkSafeMutex::new(State { data, packings: vec![], facts: SmallVec::new() });
        Constant(Arc::new(Shared { identity, ty, small, state }))
    }

    /// What stands for the data.
    pub fn identity(&self) -> u64 {
        self.0.identity
    }

    /// The type that the data was given with.
    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// The bytes, at any alignment, unless they are many.
    pub fn small_bytes(&self) -> Option<&[u8]> {
        self.0.small.as_ref().map(|tensor| &tensor.bytes()[..])
    }

    /// The data, which is rebuilt if it was freed.
    pub fn tensor(&self) -> Result<Arc<Tensor>, OpError> {
        if let Some(small) = &self.0.small {
            return Ok(small.clone());
        }
        self.0.state.with(|state| match &state.data {
            Data::Releasable(tensor) | Data::Pinned(tensor) => Ok(tensor.clone()),
            Data::Released(unpack) => {
                let tensor = Arc::new(unpack()?);
                state.data = Data::Pinned(tensor.clone());
                Ok(tensor)
            }
        })
    }

    /// The memory that this holds: its own bytes, unless they were freed, and its packed forms.
    pub fn resident_bytes(&self) -> usize {
        self.0.state.with(|state| {
            let own = if let Data::Released(_) = state.data { 0 } else { self.ty().byte_len() };
            own + state.packings.iter().map(Constant::resident_bytes).sum::<usize>()
        })
    }

    /// Whether the bytes are known to pass the test called `name`, which runs only once.
    pub(super) fn passes(&self, name: &'static str, test: impl FnOnce(&[u8]) -> bool) -> bool {
        let known = self.0.state.with(|state| state.facts.iter().copied().find(|it| it.0 == name));
        known.map(|(_, outcome)| outcome).unwrap_or_else(|| {
            let Ok(tensor) = self.tensor() else { return false };
            let outcome = test(tensor.bytes());
            self.0.state.with(|state| state.facts.push((name, outcome)));
            outcome
        })
    }

    /// The packed form with this identity, if it was [kept](Constant::keep).
    pub(crate) fn packing(&self, identity: u64) -> Option<Constant> {
        self.0
            .state
            .with(|state| state.packings.iter().find(|it| it.identity() == identity).cloned())
    }

    /// Keeps a packed form for as long as this lives, and tells whether it did.
    pub(crate) fn keep(&self, packing: &Constant) -> bool {
        self.0.state.with(|state| {
            // Another thread may have packed it at the same time.
            let has_room =
                state.packings.len() < MOST_PACKINGS && !state.packings.contains(packing);
            state.packings.extend(has_room.then(|| packing.clone()));
            has_room
        })
    }

    /// Frees the bytes, unless a step reads them as they are. `unpacker` gives the way to rebuild them.
    pub(crate) fn release(&self, unpacker: impl FnOnce() -> Box<Unpack>) {
        self.0.state.with(|state| {
            if matches!(&state.data, Data::Releasable(tensor) if Arc::strong_count(tensor) == 1) {
                state.data = Data::Released(unpacker());
            }
        });
    }

    /// Frees the bytes in favour of `flipped`, which has them with the top bit of each inverted.
    pub fn release_for_flipped(&self, flipped: &Constant) {
        self.release(|| {
            let (flipped, ty) = (flipped.clone(), self.ty().clone());
            Box::new(move || {
                let bytes: Vec<u8> = flipped.tensor()?.bytes().iter().map(|it| it ^ 0x80).collect();
                Ok(Tensor::from_bytes(ty.clone(), bytes)?)
            })
        });
    }

    pub(super) fn downgrade(&self) -> WeakConstant {
        WeakConstant(Arc::downgrade(&self.0))
    }
}

impl WeakConstant {
    pub(super) fn upgrade(&self) -> Option<Constant> {
        self.0.upgrade().map(Constant)
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} #{:x}", self.ty(), self.identity())
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
