//! Generated cases as files, for those who test without tensorproof.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tensorproof_ir::{ErrorKind, Result, Tensor, file, require};
use tensorproof_reference::{AllowedTensor, Coverage, Profile};

use crate::campaign::{self, case_seed};
pub use crate::forgery::ARCHIVE_FAULTS;
use crate::property::glob;
use crate::test_folder::TestFolder;
use crate::vector::{Test, Vector};
use crate::{Case, Law, Property, Source, Target, forgery};

/// The name under which bad archives are exported and selected, as if they were a property.
const BAD_ARCHIVES: &str = "archive/refused";

/// The name of the schema that accompanies JSON vectors.
pub const SCHEMA_FILE: &str = "vector.schema.json";

/// Seeds tried for each case wanted, before a property is given up.
const TRIES: u64 = 64;

/// The form that exported tests take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    /// A [`Vector`] for each case.
    #[default]
    Json,
    /// A [`TestFolder`] for each case. Only valid, standard models with one right answer fit.
    Onnx,
}

/// What to export.
#[derive(Clone, Debug)]
pub struct Export {
    /// Globs that select properties by name. If there are none, all are exported.
    pub only: Vec<String>,
    /// What every case follows from.
    pub seed: u64,
    /// How many cases of each property.
    pub cases: u64,
    /// The form that they take.
    pub format: Format,
    /// The newest opset that a model may use.
    pub opset: u32,
    /// Cases with more elements than this are taken only when a property has too few others.
    pub max_elements: usize,
    /// The liberties that the allowed results make room for.
    pub profile: Profile,
}

/// What an [`Export`] wrote.
#[derive(Debug, Default)]
pub struct Exported {
    /// Each vector file or test folder.
    pub written: Vec<PathBuf>,
    /// The selected properties that gave no case for this format and opset.
    pub left_out: Vec<String>,
}

impl Export {
    /// Writes the tests under `folder`. The same export always gives the same bytes.
    pub fn write(&self, folder: &Path) -> Result<Exported> {
        let (properties, has_archives) = self.select()?;
        file::create_folder(folder)?;
        let mut exported = Exported::default();
        let seeds =
            || (0..self.cases.saturating_mul(TRIES)).map(|index| case_seed(self.seed, index));
        for property in properties {
            let standard = Target::standard(self.opset);
            let extended =
                Target { standard_only: self.format == Format::Onnx, ..standard.clone() };
            // Most readers implement ONNX alone, so only a property that needs more goes beyond it.
            let target =
                [standard, extended].into_iter().find(|target| property.applies_to(target));
            // Some properties are about size, and have no small case.
            let sizes = [0..=self.max_elements, self.max_elements.saturating_add(1)..=usize::MAX];
            let attempts = target
                .iter()
                .cartesian_product(&sizes)
                .flat_map(|attempt| seeds().map(move |seed| (attempt, seed)));
            let vectors = attempts.filter_map(|((target, size), seed)| {
                generate(property, seed, target, self.profile, size)
            });
            self.save(&property.name, vectors, folder, &mut exported)?;
        }
        if has_archives {
            self.save(BAD_ARCHIVES, bad_archives(self.seed), folder, &mut exported)?;
        }
        require!(
            !exported.written.is_empty(),
            "no selected property has a case for this format and opset"
        );
        if self.format == Format::Json {
            file::write(folder.join(SCHEMA_FILE), Vector::schema())?;
        }
        Ok(exported)
    }

    /// The selected properties, and whether bad archives are selected.
    fn select(&self) -> Result<(Vec<&'static Property>, bool)> {
        let (mut globs, mut has_archives) = (Vec::new(), self.only.is_empty());
        for text in &self.only {
            let glob = glob(text)?;
            let names_archives = glob.is_match(BAD_ARCHIVES) || glob.is_match("archive");
            has_archives |= names_archives;
            if !names_archives || campaign::select(std::slice::from_ref(text)).is_ok() {
                globs.push(text.clone());
            }
        }
        let has_properties = self.only.is_empty() || !globs.is_empty();
        let properties = if has_properties { campaign::select(&globs)? } else { Vec::new() };
        Ok((properties, has_archives && self.format == Format::Json))
    }

    fn save(
        &self,
        property: &str,
        vectors: impl Iterator<Item = Vector>,
        folder: &Path,
        exported: &mut Exported,
    ) -> Result<()> {
        let before = exported.written.len();
        let saved = vectors.filter_map(|vector| self.save_one(vector, folder).transpose());
        for path in saved.take(self.cases as usize) {
            exported.written.push(path?);
        }
        exported.left_out.extend((exported.written.len() == before).then(|| property.into()));
        Ok(())
    }

    /// Writes a vector in the chosen format, unless it does not fit that.
    fn save_one(&self, vector: Vector, folder: &Path) -> Result<Option<PathBuf>> {
        if self.format == Format::Json {
            let path = folder.join(format!("{}.json", vector.id));
            file::create_folder(path.parent().unwrap_or(folder))?;
            return vector.write(&path).map(|()| Some(path));
        }
        let Test::Results { case, expected, .. } = vector.test else { return Ok(None) };
        let is_sharp = coverage(&expected).vacuous == 0;
        let test = TestFolder::of(case).ok().and_then(|test| test.admitting(&expected));
        let path = folder.join(format!("test_{}", vector.id.replace(['/', '-'], "_")));
        test.filter(|_| is_sharp).map(|test| test.write(&path).map(|()| path)).transpose()
    }
}

/// The vector for one case of `property`, unless passing it would show little or the number of its
/// [`elements`] lies outside `size`.
pub fn generate(
    property: &Property,
    seed: u64,
    target: &Target,
    profile: Profile,
    size: &RangeInclusive<usize>,
) -> Option<Vector> {
    let case = property.case(seed, target);
    (given_elements(&case) <= *size.end()).then_some(())?;
    let test = match property.law {
        Law::Refused => Test::Refusal { case, error: ErrorKind::Invalid },
        _ => Test::results(case, profile).ok()?,
    };
    if let Test::Results { expected, .. } = &test {
        let Coverage { exact, bounded, vacuous } = coverage(expected);
        (vacuous <= exact + bounded).then_some(())?;
    }
    size.contains(&elements(&test)).then(|| Vector::new(&property.name, seed, test))
}

/// The elements of a test's inputs, constants and outputs.
pub fn elements(test: &Test) -> usize {
    let outputs = test.expected().into_iter().flatten().flatten().map(|sets| sets.ty().count());
    test.case().map_or(0, given_elements) + outputs.sum::<usize>()
}

fn given_elements(case: &Case) -> usize {
    case.runs.iter().flatten().chain(case.model.graph.constants.values()).map(Tensor::count).sum()
}

/// Archives that must be refused, with each kind of fault in turn.
pub fn bad_archives(seed: u64) -> impl Iterator<Item = Vector> {
    (0..).map(move |index| {
        let seed = seed.wrapping_add(index);
        let fault = (seed % ARCHIVE_FAULTS as u64) as usize;
        let (bytes, error, note) = forgery::bad_archive(fault, &Source::from_seed(seed));
        Vector {
            note: Some(note.into()),
            ..Vector::new(BAD_ARCHIVES, seed, Test::BadArchive { bytes, error })
        }
    })
}

fn coverage(expected: &[Vec<AllowedTensor>]) -> Coverage {
    expected.iter().flatten().map(AllowedTensor::coverage).sum()
}
