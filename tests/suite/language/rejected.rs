//! Mistakes that rustc finds, with what it says of each. `TRYBUILD=overwrite` records the messages anew.

#[test]
fn compile_fail_errors_are_on_the_users_line() {
    trybuild::TestCases::new().compile_fail("tests/rejected/*.rs");
}
