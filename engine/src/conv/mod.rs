//! PopLibs' general convolution.

pub use crate::conv_params::{
    ConvOptions, ConvParams, MultiConvOptions, OutputTransform, PlanType, Transform,
};
