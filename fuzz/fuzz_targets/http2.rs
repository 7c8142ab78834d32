#![no_main]

libfuzzer_sys::fuzz_target!(|case: &[u8]| lameduck::properties::http2(case));
