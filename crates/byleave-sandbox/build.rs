//! Compiles the courier. It cannot be one of Cargo's own targets, which all share the program's way to panic, and with
//! that the C library.

use std::env::{var, var_os};
use std::error::Error;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/linux/courier");
    // Under `cargo clippy`, the wrapper lints it too.
    let wrapper = var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let mut words = wrapper.into_iter().chain(var_os("RUSTC"));
    let mut compiler = Command::new(words.next().ok_or("RUSTC is not set")?);
    compiler
        .args(words)
        .arg("src/linux/courier/main.rs")
        .args(["--edition=2024", "--crate-name=courier", "--target", &var("TARGET")?])
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto=fat", "-Cstrip=symbols"])
        .args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"])
        .args(["-Clink-arg=-nostartfiles", "-Wclippy::undocumented_unsafe_blocks"])
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg("-o")
        .arg(Path::new(&var("OUT_DIR")?).join("courier"));
    if !compiler.status()?.success() {
        return Err("the courier does not compile".into());
    }
    Ok(())
}
