//! One program, so that it is linked once.

mod gradients;
mod neighbours;
mod operators;
mod oracle;
mod tensors;
mod threads;

#[test]
fn the_crate_has_the_librarys_version() {
    assert_eq!(normkit::version(), env!("CARGO_PKG_VERSION"));
}
