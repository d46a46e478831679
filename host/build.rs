//! Builds what the host embeds: the core as a WebAssembly component, and the preview page around it.
//!
//! Without the tools for one of them it is left empty, and whoever asks for it is told what to install.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    for path in ["build.rs", "../core/src", "../core/Cargo.toml", "../wit", "../Cargo.toml"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    #[cfg(feature = "wasm")]
    let bytes = component::build(&out);
    #[cfg(not(feature = "wasm"))]
    let bytes = Vec::<u8>::new();
    let component = out.join("epifeed_core.wasm");
    fs::write(&component, &bytes).expect("OUT_DIR is writable");

    let files = if bytes.is_empty() { Vec::new() } else { page(&component, &out.join("page")) };
    let entry = |path: &PathBuf| format!("({:?}, include_bytes!({path:?})),", path.file_name().unwrap_or_default());
    fs::write(out.join("page.rs"), format!("&[{}]", files.iter().map(entry).collect::<String>()))
        .expect("OUT_DIR is writable");
}

fn page(component: &Path, folder: &Path) -> Vec<PathBuf> {
    // While a watched path is missing, cargo runs this again on every build, and so notices Node once it is there.
    for path in ["build.mjs", "package.json", "page", "src", "node_modules/esbuild/package.json"] {
        println!("cargo::rerun-if-changed=web/{path}");
    }
    fs::remove_dir_all(folder).ok();
    // The checkout that pip or cargo makes has no packages yet. A failure here shows in the next step.
    if !Path::new("web/node_modules/esbuild").exists() {
        Command::new("npm").args(["install", "--no-audit", "--no-fund"]).current_dir("web").output().ok();
    }
    let built = Command::new("node").arg("web/build.mjs").args([component, folder]).output();
    if !built.as_ref().is_ok_and(|built| built.status.success()) {
        let cause = built
            .map_or_else(|error| error.to_string(), |built| String::from_utf8_lossy(&built.stderr).replace('\n', " "));
        println!("cargo::warning=the preview page is left out; it needs Node and npm: {cause}");
        return Vec::new();
    }
    let mut files: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    files
}

#[cfg(feature = "wasm")]
mod component {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    const TARGET: &str = "wasm32-unknown-unknown";

    pub fn build(out: &Path) -> Vec<u8> {
        if !target_is_installed() {
            println!("cargo::warning=the {TARGET} target is not installed, so only the native engine is built");
            return Vec::new();
        }
        let module = fs::read(compile_module(out)).expect("cargo wrote the module");
        let encoder = wit_component::ComponentEncoder::default();
        encoder
            .validate(true)
            .module(&module)
            .and_then(|mut encoder| encoder.encode())
            .expect("the module fits the WIT")
    }

    fn tool(variable: &str) -> Command {
        Command::new(env::var_os(variable).expect("cargo names its tools"))
    }

    fn target_is_installed() -> bool {
        let printed = tool("RUSTC").args(["--print", "target-libdir", "--target", TARGET]).output();
        printed.is_ok_and(|printed| Path::new(String::from_utf8_lossy(&printed.stdout).trim()).is_dir())
    }

    fn compile_module(out: &Path) -> PathBuf {
        // The outer build locks its own folder. One beside it lets clippy, tests and the wheel share a build.
        let folder = out.ancestors().nth(3).unwrap_or(out).join("component-build");
        // Panic messages hold source paths, and an exported preview would publish the builder's home folder.
        let sources = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let remap =
            sources.map_or(String::new(), |folder| format!("\x1f--remap-path-prefix={}=cargo", folder.display()));
        let status = tool("CARGO")
            .args(["rustc", "--package", "epifeed-core", "--crate-type", "cdylib", "--profile", "component"])
            .args(["--target", TARGET, "--target-dir"])
            .arg(&folder)
            .env("CARGO_ENCODED_RUSTFLAGS", format!("-Ctarget-feature=+simd128{remap}"))
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()
            .expect("cargo runs");
        assert!(status.success(), "the core did not compile for {TARGET}");
        folder.join(TARGET).join("component/epifeed_core.wasm")
    }
}
