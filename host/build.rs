//! Builds the core as a WebAssembly component, for the `wasm` engine to embed.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "wasm")]
    component::build();
}

#[cfg(feature = "wasm")]
mod component {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    const TARGET: &str = "wasm32-unknown-unknown";

    pub fn build() {
        for path in ["../core/src", "../core/Cargo.toml", "../wit", "../Cargo.toml"] {
            println!("cargo::rerun-if-changed={path}");
        }
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        let component = if target_is_installed() {
            let module = fs::read(compile_module(&out)).expect("cargo wrote the module");
            let mut encoder = wit_component::ComponentEncoder::default();
            encoder
                .validate(true)
                .module(&module)
                .and_then(|encoder| encoder.encode())
                .expect("the module fits the WIT")
        } else {
            // The engine explains an empty component when someone asks for it.
            println!("cargo::warning=the {TARGET} target is not installed, so only the native engine is built");
            Vec::new()
        };
        fs::write(out.join("epifeed_core.wasm"), component).expect("OUT_DIR is writable");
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
        let status = tool("CARGO")
            .args(["rustc", "--package", "epifeed-core", "--crate-type", "cdylib", "--profile", "component"])
            .args(["--target", TARGET, "--target-dir"])
            .arg(&folder)
            .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()
            .expect("cargo runs");
        assert!(status.success(), "the core did not compile for {TARGET}");
        folder.join(TARGET).join("component/epifeed_core.wasm")
    }
}
