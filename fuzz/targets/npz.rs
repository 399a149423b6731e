#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sparsa_fuzz::npz(bytes));
