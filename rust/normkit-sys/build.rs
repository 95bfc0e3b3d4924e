//! Links the library in `NORMKIT_LIB_DIR`, or else an installed one, or else builds the checkout.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-env-changed=NORMKIT_LIB_DIR");
    if let Some(folder) = env::var_os("NORMKIT_LIB_DIR") {
        println!("cargo::rustc-link-search=native={}", Path::new(&folder).display());
        println!("cargo::rustc-link-lib=dylib=normkit");
        return;
    }
    let version = env!("CARGO_PKG_VERSION");
    if pkg_config::Config::new().atleast_version(version).probe("normkit").is_err() {
        build_checkout();
    }
}

/// A static library for the CPU, so that the program needs no other file.
fn build_checkout() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for source in ["CMakeLists.txt", "cmake", "include", "src"] {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    let prefix = cmake::Config::new(root)
        .profile("Release")
        .define("BUILD_SHARED_LIBS", "OFF")
        .define("CMAKE_INSTALL_LIBDIR", "lib")
        .define("NORMKIT_CUDA", "OFF")
        .define("NORMKIT_ONNXRUNTIME", "OFF")
        .define("NORMKIT_WEBGPU", "OFF")
        .build();
    println!("cargo::rustc-link-search=native={}", prefix.join("lib").display());
    println!("cargo::rustc-link-lib=static=normkit");
    let target = env::var("TARGET").expect("Cargo sets it");
    if !target.ends_with("msvc") {
        let runtime = if target.contains("apple") { "c++" } else { "stdc++" };
        println!("cargo::rustc-link-lib={runtime}");
    }
    if target.contains("windows") {
        println!("cargo::rustc-link-lib=synchronization");
    }
}
