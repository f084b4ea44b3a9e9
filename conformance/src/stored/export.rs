//! Generated cases as files, for those who test without tensorproof.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use itertools::iproduct;
use tensorproof_ir::{Result, Tensor, file, require};
use tensorproof_reference::Profile;

use super::bad_archive;
pub use super::bad_archive::{ARCHIVE_FAULTS, bad_archives};
use super::test_folder::TestFolder;
use super::vector::{Test, Vector};
use crate::case::{Case, Target};
use crate::generate::{Property, case_seed, select};
use crate::judge::{coverage, is_vacuous};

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
        let names = Property::all().iter().map(|property| property.name.as_str());
        let names = select(&self.only, names.chain([bad_archive::PROPERTY]), |name| name)?;
        file::create_folder(folder)?;
        let mut exported = Exported::default();
        for name in names {
            let written = match (Property::named(name), self.format) {
                (Some(property), _) => self.save(self.vectors(property), folder)?,
                (None, Format::Json) => self.save(bad_archives(self.seed), folder)?,
                (None, Format::Onnx) => continue,
            };
            exported.left_out.extend(written.is_empty().then(|| name.into()));
            exported.written.extend(written);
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

    /// The cases of `property` that are worth exporting, the small ones first.
    fn vectors(&self, property: &Property) -> impl Iterator<Item = Vector> {
        // Most readers implement ONNX alone, so only a property that needs more goes beyond it.
        let standard = Target::standard(self.opset);
        let is_onnx = self.format == Format::Onnx;
        let extended = Target { standard_only: is_onnx, contrib_ops: !is_onnx, ..standard.clone() };
        let target = [standard, extended].into_iter().find(|target| property.applies_to(target));
        // Some properties are about size, and have no small case.
        let sizes = [0..=self.max_elements, self.max_elements.saturating_add(1)..=usize::MAX];
        let tries = 0..self.cases.saturating_mul(TRIES);
        iproduct!(target, sizes, tries).filter_map(|(target, size, index)| {
            generate(property, case_seed(self.seed, index), &target, self.profile, &size)
        })
    }

    /// Writes as many of `vectors` as are wanted.
    fn save(&self, vectors: impl Iterator<Item = Vector>, folder: &Path) -> Result<Vec<PathBuf>> {
        let saved = vectors.filter_map(|vector| self.save_one(vector, folder).transpose());
        saved.take(self.cases as usize).collect()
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
    // This spares the reference a large case.
    if given_elements(&case) > *size.end() {
        return None;
    }
    let test = Test::of(case, property.law, profile).ok()?;
    let shows_little = test.expected().is_some_and(|expected| is_vacuous(coverage(expected)));
    let is_wanted = !shows_little && size.contains(&elements(&test));
    is_wanted.then(|| Vector::new(&property.name, seed, test))
}

/// The elements of a test's inputs, constants and outputs.
pub fn elements(test: &Test) -> usize {
    let outputs = test.expected().into_iter().flatten().flatten().map(|sets| sets.ty().count());
    test.case().map_or(0, given_elements) + outputs.sum::<usize>()
}

fn given_elements(case: &Case) -> usize {
    case.runs.iter().flatten().chain(case.model.graph.constants.values()).map(Tensor::count).sum()
}
