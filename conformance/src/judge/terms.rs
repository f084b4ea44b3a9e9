//! What a user asks of a backend, beyond its own defaults.

use itertools::Itertools;
use serde_json::{Map, Value};
use tensorproof_ir::{Result, invalid, require};
use tensorproof_reference::Profile;

use super::Judge;
use crate::backend::{Backend, Limit, Others, Settings};

/// What a backend is held to.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Values for its knobs, which are then not varied.
    pub settings: Settings,
    /// Changes to its [`Profile`]: the name of a field and its value as JSON, or the name of an
    /// accelerator and `true`.
    pub profile: Vec<(String, String)>,
    /// Whether every refusal of a valid model is a finding.
    pub strict: bool,
}

impl Terms {
    /// A judge that holds `backend` to these terms, if they make sense for it.
    pub fn judge(&self, backend: Box<dyn Backend>, limit: Limit) -> Result<Judge> {
        let description = backend.description();
        for (name, value) in &self.settings {
            let knob = description.knob(name).ok_or_else(|| {
                let known = description.knobs.iter().map(|knob| &knob.name).join(", ");
                invalid!("{} has no setting '{name}'; it has: [{known}]", description.name)
            })?;
            let values = match knob.others {
                Others::Counts => "a whole number from 1".into(),
                _ => format!("one of {}", knob.values.join(", ")),
            };
            require!(knob.takes(value), "'{name}' is {values}, not '{value}'");
        }
        let profile = self.amend(description.profile)?;
        let strict = self.strict || description.strict;
        let mut judge = Judge { profile, strict, limit, ..Judge::new(backend) };
        if let Some(supervisor) = &mut judge.supervisor {
            supervisor.warm_up(&mut *judge.backend, &limit);
        }
        Ok(judge)
    }

    /// `profile`, with these changes.
    pub fn amend(&self, mut profile: Profile) -> Result<Profile> {
        for (name, value) in &self.profile {
            if let Some(accelerated) = profile.on(name) {
                require!(value == "true", "'{name}' names an accelerator, and takes no value");
                profile = accelerated;
                continue;
            }
            let mut fields = fields(profile);
            let field: Value = value.parse().unwrap_or_else(|_| value.as_str().into());
            require!(field.as_f64().is_none_or(|n| n >= 0.0), "'{name}' cannot be negative");
            fields.insert(name.clone(), field);
            // Only serde's refusal lists the fields that are off, and so are not written.
            let refusal = |error: String| match error.split_once("expected one of ") {
                Some((_, known)) => {
                    let (known, chips) = (known.replace('`', ""), Profile::ACCELERATORS.join(", "));
                    invalid!("a profile has no '{name}'; it has: {known}; or name one of: {chips}")
                }
                None => invalid!("the profile's '{name}': {error}"),
            };
            profile =
                serde_json::from_value(fields.into()).map_err(|it| refusal(it.to_string()))?;
        }
        Ok(profile)
    }
}

/// The fields of `profile` by name, but for those of kernels and accelerators that are off.
pub(super) fn fields(profile: Profile) -> Map<String, Value> {
    let Ok(Value::Object(fields)) = serde_json::to_value(profile) else {
        unreachable!("a profile is a struct of flags and numbers")
    };
    fields
}
