#![no_main]

use tensorproof_conformance::fuzz::FuzzTarget;

libfuzzer_sys::fuzz_target!(|input: &[u8]| FuzzTarget::Convolution.assert(input));
