#![no_main]

use tensorproof_harness::Case;

libfuzzer_sys::fuzz_target!(|case: Case| {
    rust_runtimes::rten().check(&case).unwrap();
});
