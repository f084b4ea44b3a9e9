//! A bound kernel, and the one way to run it.

use std::sync::Arc;

use smallvec::SmallVec;
use tensorproof_ir::{OpError, Tensor, invalid};

use super::{BufferId, Extent, Extents, Operand, Slot};
use crate::runtime::Workers;

/// A computation whose every choice has been made.
pub(crate) trait Kernel: Send + Sync + 'static {
    /// What a profile calls this step, such as `winograd 4x4`.
    fn name(&self) -> String;

    /// What [`Kernel::run`] touches, given the operands that it was bound to. Unless a kernel says
    /// otherwise, that is their elements.
    fn extents(&self, inputs: &[&Operand]) -> Extents {
        Extents { inputs: inputs.iter().copied().map(Extent::of).collect(), ..Extents::default() }
    }

    /// Fills all of `output`, whose contents on entry are arbitrary. Each input is a whole buffer,
    /// into which the operand's layout points. The result must not depend on `workers`.
    ///
    /// # Safety
    /// The buffers must hold this kernel's [extents](Kernel::extents), and `output` must have the
    /// size of the result.
    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError>;

    /// The bytes of any tables whose length grows with an operand.
    fn table_bytes(&self) -> usize {
        0
    }

    /// This kernel, if it can write its result over an operand.
    fn in_place(&self) -> Option<&dyn InPlace> {
        None
    }

    /// Whether this only puts an operand into the form that a later step reads.
    fn only_rearranges(&self) -> bool {
        false
    }

    /// Whether inputs must be aligned for their type, which may cost a copy of a weight.
    fn needs_alignment(&self) -> bool {
        true
    }
}

/// A kernel that reads an element of an operand only to write the same element of its result.
pub(crate) trait InPlace {
    /// As [`Kernel::run`], but it checks every access. An input that is `None` is what `output`
    /// holds on entry, and must have the result's type and layout.
    fn run_in_place(&self, workers: &Workers, inputs: &[Option<&[u8]>], output: &mut [u8]);
}

/// A kernel that is bound to shapes and constants, and writes one buffer.
#[derive(Clone)]
pub struct Step {
    bound: Arc<Bound>,
    sources: Arc<[Source]>,
}

/// What the steps of like layers share.
struct Bound {
    kernel: Box<dyn Kernel>,
    /// The length that each input must have at least.
    input_bytes: SmallVec<[usize; 6]>,
    output_bytes: usize,
    own_bytes: usize,
}

enum Source {
    Buffer(BufferId),
    Constant { tensor: Arc<Tensor>, aligned: bool },
}

impl Step {
    pub(crate) fn new(
        kernel: Box<dyn Kernel>,
        inputs: &[&Operand],
        output_bytes: usize,
    ) -> Result<Step, OpError> {
        let (extents, aligned) = (kernel.extents(inputs), kernel.needs_alignment());
        assert_eq!(extents.inputs.len(), inputs.len(), "a kernel has an extent for each input");
        let mut sources = SmallVec::<[Source; 8]>::new();
        for input in inputs {
            let source = match &input.slot {
                Slot::Buffer(buffer) => Source::Buffer(*buffer),
                Slot::Constant(constant) => {
                    Source::Constant { tensor: constant.tensor()?, aligned }
                }
            };
            // Any aligned copy is made now, so that a run never waits for another's.
            source.bytes(|_| &[]);
            sources.push(source);
        }
        let bound = Bound {
            own_bytes: size_of::<Bound>() + size_of_val(&*kernel) + kernel.table_bytes(),
            kernel,
            input_bytes: extents.inputs.into_iter().map(Extent::needed).collect(),
            output_bytes,
        };
        let step = Step { bound: Arc::new(bound), sources: sources.into_iter().collect() };
        match extents.output.needed() {
            needed if needed > output_bytes => Err(step.misfit("its result", needed, output_bytes)),
            _ => Ok(step),
        }
    }

    /// # Panics
    /// If the two have different numbers of inputs.
    pub(super) fn with_kernel_of(&self, model: &Step) -> Step {
        assert_eq!(self.sources.len(), model.sources.len());
        Step { bound: model.bound.clone(), sources: self.sources.clone() }
    }

    /// Whether both read the same buffers and constants, in the same order.
    pub fn reads_same_as(&self, other: &Step) -> bool {
        self.sources == other.sources
    }

    /// What a profile calls this step, such as `matmul f32, packed`.
    pub fn name(&self) -> String {
        self.bound.kernel.name()
    }

    /// Whether this only puts an operand into the form that a later step reads.
    pub fn only_rearranges(&self) -> bool {
        self.bound.kernel.only_rearranges()
    }

    /// The buffers that this reads.
    pub fn reads(&self) -> impl Iterator<Item = BufferId> {
        self.sources.iter().filter_map(Source::buffer)
    }

    /// The size of the buffer that this writes.
    pub fn output_bytes(&self) -> usize {
        self.bound.output_bytes
    }

    /// About the memory that this takes, apart from its constants.
    pub fn own_bytes(&self) -> usize {
        self.bound.own_bytes
    }

    /// Fills `output` from the buffers that `read` gives. It is an error if one of them is too
    /// short for what the kernel would touch, or if `output` has another size than the result.
    ///
    /// # Panics
    /// If a buffer is not aligned for the elements in it.
    #[inline]
    pub fn run<'a>(
        &'a self,
        workers: &Workers,
        read: impl Fn(BufferId) -> &'a [u8],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let mut inputs = SmallVec::<[&[u8]; 8]>::new();
        for source in &*self.sources {
            inputs.push(source.bytes(&read));
        }
        self.check(inputs.iter().map(|input| input.len()), output.len())?;
        if cfg!(fuzzing) {
            // SAFETY: the extents have just been checked.
            return unsafe { self.run_isolated(workers, &inputs, output) };
        }
        // SAFETY: the extents have just been checked.
        unsafe { self.bound.kernel.run(workers, &inputs, output) }
    }

    /// Whether [`Step::run_in_place`] can work.
    pub fn can_run_in_place(&self) -> bool {
        self.bound.kernel.in_place().is_some()
    }

    /// As [`Step::run`], where `output` holds the buffer `replaced` on entry. That must have the
    /// result's type and layout.
    pub fn run_in_place<'a>(
        &'a self,
        workers: &Workers,
        read: impl Fn(BufferId) -> &'a [u8],
        replaced: BufferId,
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let kernel =
            self.bound.kernel.in_place().ok_or_else(|| invalid!("it cannot run in place"))?;
        let bytes =
            |source: &'a Source| (source.buffer() != Some(replaced)).then(|| source.bytes(&read));
        let inputs: SmallVec<[Option<&[u8]>; 8]> = self.sources.iter().map(bytes).collect();
        self.check(inputs.iter().map(|input| input.unwrap_or(output).len()), output.len())?;
        kernel.run_in_place(workers, &inputs, output);
        Ok(())
    }

    #[inline]
    fn check(&self, inputs: impl Iterator<Item = usize>, output: usize) -> Result<(), OpError> {
        for (position, (&needed, given)) in self.bound.input_bytes.iter().zip(inputs).enumerate() {
            if given < needed {
                return Err(self.misfit(&format!("operand {position}"), needed, given));
            }
        }
        if output != self.bound.output_bytes {
            return Err(self.misfit("its result", self.bound.output_bytes, output));
        }
        Ok(())
    }

    #[cold]
    fn misfit(&self, what: &str, needed: usize, given: usize) -> OpError {
        invalid!("kernel '{}' needs {needed} bytes for {what}, but has {given}", self.name())
    }

    /// Runs on copies that each fill an allocation and end with their extent. AddressSanitizer
    /// then sees any access past one, which within an arena it would not.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn run_isolated(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        /// The sanitizer's allocator aligns at least to this, and a copy keeps its misalignment.
        const WORD: usize = 8;
        let isolate = |bytes: &[u8]| {
            let skew = if bytes.is_empty() { WORD } else { bytes.as_ptr().addr() % WORD };
            let mut copy = bytemuck::try_zeroed_vec(skew + bytes.len())
                .map_err(|()| tensorproof_ir::Error::OutOfMemory { bytes: bytes.len() })?;
            copy[skew..].copy_from_slice(bytes);
            Ok::<(Vec<u8>, usize), OpError>((copy, skew))
        };
        let copies =
            inputs.iter().zip(&self.bound.input_bytes).map(|(bytes, &len)| isolate(&bytes[..len]));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        let inputs: Vec<&[u8]> = copies.iter().map(|(copy, skew)| &copy[*skew..]).collect();
        let (mut result, skew) = isolate(output)?;
        // SAFETY: each copy holds its extent.
        unsafe { self.bound.kernel.run(workers, &inputs, &mut result[skew..])? };
        output.copy_from_slice(&result[skew..]);
        Ok(())
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Source) -> bool {
        match (self, other) {
            (
                Source::Constant { tensor: a, aligned },
                Source::Constant { tensor: b, aligned: other },
            ) => Arc::ptr_eq(a, b) && aligned == other,
            _ => self.buffer() == other.buffer(),
        }
    }
}

impl Source {
    fn buffer(&self) -> Option<BufferId> {
        if let Source::Buffer(buffer) = self { Some(*buffer) } else { None }
    }

    #[inline]
    fn bytes<'a>(&'a self, read: impl Fn(BufferId) -> &'a [u8]) -> &'a [u8] {
        match self {
            Source::Buffer(buffer) => read(*buffer),
            Source::Constant { tensor, aligned: true } => tensor.aligned_bytes(),
            Source::Constant { tensor, aligned: false } => tensor.bytes(),
        }
    }
}
