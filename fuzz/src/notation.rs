//! Any text is an error or a value, which can be drawn or refused, and which reads back as it prints.

#![no_main]

use libfuzzer_sys::fuzz_target;
use warploom_layout::{DType, Picture, SwizzledLayout, Value, evaluate};

/// Larger pictures take the fuzzer's time and reach no other code.
const DRAWN_CELLS: usize = 64;

fuzz_target!(|text: &str| {
    let value = match evaluate(text) {
        Ok(value) => value,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let printed = value.to_string();
    if matches!(value, Value::Layout(_) | Value::Slice(..) | Value::Swizzled(_)) {
        assert_eq!(evaluate(&printed).map(|again| again.to_string()), Ok(printed));
    }
    if let Ok(layout) = SwizzledLayout::try_from(value)
        && !(DRAWN_CELLS..=warploom_layout::MAX_CELLS).contains(&layout.layout().size())
    {
        for picture in [Picture::offsets(layout.clone()), Picture::banks(layout, DType::F16)].into_iter().flatten() {
            assert!(!picture.to_string().is_empty());
        }
    }
});
