//! PopLibs' options for one convolution and for several at once.

use std::str::FromStr;

use strum::{Display, EnumString};
use tensorproof_ir::{Node, Result, invalid, require};

/// The options of one convolution. None of them changes its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConvOptions {
    /// `insertTransformsCycleCountProgs`: whether to report the time spent in layout transforms.
    pub time_transforms: bool,
}

impl ConvOptions {
    /// Reads options by PopLibs' names. Those that steer only an IPU's planner are checked and have
    /// no effect; partial sums are never narrower than `f32`. An unknown name is an error.
    pub fn parse<'a>(flags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut options = ConvOptions::default();
        for (name, value) in flags {
            let is_valid = match name {
                "insertTransformsCycleCountProgs" => {
                    options.time_transforms = parsed(name, value)?;
                    true
                }
                "partialsType" | "partialsType.interTile" | "partialsType.interIPU" => {
                    matches!(value, "float" | "half")
                }
                "availableMemoryProportion" => parsed::<f64>(name, value)? >= 0.0,
                "pass" => {
                    let pass = value.strip_prefix("FC_").unwrap_or(value);
                    let phases = ["INFERENCE_FWD", "TRAINING_FWD", "TRAINING_BWD", "TRAINING_WU"];
                    value == "NONE" || phases.contains(&pass)
                }
                "disableSRForAMPVertices"
                | "disableTransformations"
                | "enableConvDithering"
                | "enableFastReduce"
                | "enableMultiStageReduce"
                | "enableTileLevelExpandDims"
                | "experimental.convTransformsEstimates"
                | "experimental.slicVmac16"
                | "gatherConvOutput"
                | "remapOutputTensor"
                | "use128BitConvUnitLoad" => matches!(value, "true" | "false"),
                "planConstraints" | "planConstraintsOutputFilename" => true,
                _ => return Err(invalid!("a convolution has no option '{name}'").into()),
            };
            require!(is_valid, "option '{name}' cannot be '{value}'");
        }
        Ok(options)
    }
}

/// How the convolutions of a set share the threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum PlanType {
    /// One after another, each on all threads.
    Serial,
    /// Side by side, each on its share of the work tiles.
    #[default]
    Parallel,
}

/// The options of a set of convolutions. None of them changes the results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MultiConvOptions {
    /// `planType`.
    pub plan_type: PlanType,
    /// `perConvReservedTiles`: each convolution's least share of the work tiles in a parallel
    /// plan. If there are too few tiles for that, all get an equal share.
    pub reserved_tiles: usize,
    /// `cycleBackOff`: by what fraction a parallel plan may be estimated slower than a serial one
    /// before it is given up.
    pub cycle_back_off: f32,
}

impl Default for MultiConvOptions {
    fn default() -> Self {
        MultiConvOptions { plan_type: PlanType::Parallel, reserved_tiles: 50, cycle_back_off: 0.1 }
    }
}

impl MultiConvOptions {
    /// Reads options by PopLibs' names. An unknown name is an error.
    pub fn parse<'a>(flags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut options = MultiConvOptions::default();
        for (name, value) in flags {
            match name {
                "planType" => options.plan_type = parsed(name, value)?,
                "perConvReservedTiles" => options.reserved_tiles = parsed(name, value)?,
                "cycleBackOff" => options.cycle_back_off = parsed(name, value)?,
                _ => return Err(invalid!("a multi-convolution has no option '{name}'").into()),
            }
        }
        require!(
            options.cycle_back_off >= 0.0,
            "'cycleBackOff' cannot be {}",
            options.cycle_back_off
        );
        Ok(options)
    }

    /// The options among the attributes of a `MultiConv` node.
    pub(crate) fn of_node(node: &Node) -> Result<Self> {
        let flags = [
            ("planType", node.string("planType").map(String::from)),
            ("perConvReservedTiles", node.int("perConvReservedTiles").map(|n| n.to_string())),
            ("cycleBackOff", node.float("cycleBackOff").map(|x| x.to_string())),
        ];
        Self::parse(flags.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))))
    }
}

fn parsed<T: FromStr>(name: &str, value: &str) -> Result<T> {
    Ok(value.parse().map_err(|_| invalid!("option '{name}' cannot be '{value}'"))?)
}
